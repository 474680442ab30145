//! Reads a request's fields within a budget.
//!
//! Two bytes on the wire can decode to a hundred on the heap, so the size of a frame does not bound
//! the memory that it costs. The number of fields read does.

use std::cell::Cell;
use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::StrBytes;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::{WireError, varint};

/// The most elements in one array of a request, and the most partitions in a Produce.
pub const MAX_ARRAY_ELEMENTS: usize = 200_000;
/// The most fields in a request. A string, byte string or unknown tag counts as eight, whatever its
/// length. A Fetch spends seven on each partition.
pub const MAX_FIELDS: usize = 2_000_000;
/// An unknown tag is read as a byte string, and allocates a map's node of some 400 bytes.
const FIELDS_PER_BYTE_STRING: usize = 8;

/// The unread part of a request.
pub struct Reader {
    bytes: Bytes,
    /// Flexible versions have varint lengths and tagged fields.
    flexible: bool,
    fields_left: usize,
    /// Whether the latest question about what remains was answered by a limit, not by the bytes.
    limited: Cell<bool>,
}

impl Reader {
    pub fn new(bytes: Bytes, flexible: bool) -> Self {
        Self { bytes, flexible, fields_left: MAX_FIELDS, limited: Cell::new(false) }
    }

    pub fn into_rest(self) -> Bytes {
        self.bytes
    }

    /// The error for a read that has just failed.
    #[cold]
    pub fn error(&self, cause: impl ToString) -> WireError {
        if self.limited.get() { WireError::TooManyElements } else { WireError::malformed(cause) }
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let value = *self.chunk().first_chunk().ok_or_else(|| self.error("it is cut short"))?;
        self.advance(N);
        Ok(value)
    }

    #[inline]
    pub fn i16(&mut self) -> Result<i16, WireError> {
        self.fixed().map(i16::from_be_bytes)
    }

    #[inline]
    pub fn i32(&mut self) -> Result<i32, WireError> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn nullable_string(&mut self) -> Result<Option<StrBytes>, WireError> {
        let length = if self.flexible { self.compact_length()? } else { self.i16()?.into() };
        let text = self.take_nullable(length)?.map(StrBytes::from_utf8);
        text.transpose().map_err(WireError::malformed)
    }

    pub fn nullable_bytes(&mut self) -> Result<Option<Bytes>, WireError> {
        let length = self.length()?;
        self.take_nullable(length)
    }

    /// The number of elements in an array that cannot be null.
    pub fn array_length(&mut self) -> Result<usize, WireError> {
        let length = usize::try_from(self.length()?)
            .map_err(|_| WireError::malformed("an array's length is negative"))?;
        if length > self.remaining() {
            return Err(self.error("an array is longer than the frame"));
        }
        Ok(length)
    }

    pub fn skip_tagged_fields(&mut self) -> Result<(), WireError> {
        if self.flexible {
            for _ in 0..self.varint()? {
                let _tag = self.varint()?;
                let length = self.varint()?;
                self.take_nullable(length.into())?;
            }
        }
        Ok(())
    }

    /// The next `length` bytes, or none for -1.
    pub fn take_nullable(&mut self, length: i64) -> Result<Option<Bytes>, WireError> {
        if length == -1 {
            return Ok(None);
        }
        let length = usize::try_from(length)
            .map_err(|_| WireError::malformed("a field's length is negative"))?;
        self.try_get_bytes(length).map(Some).map_err(|_| self.error("a field is cut short"))
    }

    fn length(&mut self) -> Result<i64, WireError> {
        if self.flexible { self.compact_length() } else { self.i32().map(i64::from) }
    }

    fn compact_length(&mut self) -> Result<i64, WireError> {
        Ok(i64::from(self.varint()?) - 1)
    }

    fn varint(&mut self) -> Result<u32, WireError> {
        let before = self.chunk();
        let mut after = before;
        let value = varint::take_u32(&mut after).ok_or_else(|| self.error("a varint is bad"))?;
        self.advance(before.len() - after.len());
        Ok(value)
    }

    #[inline]
    fn spend(&mut self, fields: usize) {
        self.fields_left = self.fields_left.saturating_sub(fields);
        self.limited.set(false);
    }
}

impl Buf for Reader {
    /// Understates, because kafka-protocol compares this with an array's length before it reserves
    /// the array, and with a number's size before it reads the number.
    #[inline]
    fn remaining(&self) -> usize {
        let limit = self.fields_left.min(MAX_ARRAY_ELEMENTS);
        self.limited.set(limit < self.bytes.len());
        limit.min(self.bytes.len())
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.spend(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Reader {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.spend(FIELDS_PER_BYTE_STRING);
        self.bytes.split_to(size)
    }

    /// A byte string shares the frame's memory, so only the frame limits its length.
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size > self.bytes.len() {
            return Err(NotEnoughBytesError);
        }
        Ok(self.get_bytes(size))
    }
}
