//! Walks the records of a batch without copying them.

use super::{BatchError, BatchHeader};
use crate::{Offset, varint};

/// One record, borrowed from its batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Record<'a> {
    pub offset: Offset,
    /// As a consumer sees it: the batch's, if that is the time of its append.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// The name and value of each of a record's headers. Names may repeat, and need not be UTF-8.
#[derive(Clone, Debug, PartialEq)]
pub struct Headers<'a>(&'a [u8]);

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        take_header(&mut self.0)
    }
}

/// The records of a batch. Every length is checked, and so is their number against the header's.
/// An error is the last item.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    rest: &'a [u8],
    index: i32,
    count: i32,
    base_offset: Offset,
    base_timestamp: i64,
    log_append_time: Option<i64>,
}

impl<'a> Records<'a> {
    /// `plain` is what follows the header, decompressed. [`super::Decompressor::records`] does both.
    pub fn new(header: &BatchHeader, plain: &'a [u8]) -> Self {
        Self {
            rest: plain,
            index: 0,
            count: header.record_count,
            base_offset: header.base_offset,
            base_timestamp: header.base_timestamp,
            log_append_time: header.is_log_append_time().then_some(header.max_timestamp),
        }
    }

    #[inline(always)]
    fn take_record(&mut self) -> Result<Record<'a>, &'static str> {
        if self.index >= self.count {
            return Err("it is beyond the number of records in the batch's header");
        }
        let mut fields = take_nullable(&mut self.rest)
            .flatten()
            .ok_or("it is missing, or its length does not fit the batch")?;
        let _attributes = fields.split_off_first().ok_or("it is empty")?;
        let timestamp_delta = varint::take_i64(&mut fields).ok_or("its timestamp is unreadable")?;
        let offset_delta = varint::take_i32(&mut fields).ok_or("its offset is unreadable")?;
        let key = take_nullable(&mut fields).ok_or("its key's length does not fit it")?;
        let value = take_nullable(&mut fields).ok_or("its value's length does not fit it")?;
        let header_count = varint::take_i32(&mut fields)
            .filter(|count| *count >= 0)
            .ok_or("its number of headers is unreadable or negative")?;
        let headers = Headers(fields);
        for _ in 0..header_count {
            take_header(&mut fields).ok_or("a header's length does not fit it")?;
        }
        if !fields.is_empty() {
            return Err("its length is more than that of its fields");
        }
        self.index += 1;
        let create_time = self.base_timestamp.wrapping_add(timestamp_delta);
        Ok(Record {
            offset: self.base_offset + i64::from(offset_delta),
            timestamp: self.log_append_time.unwrap_or(create_time),
            key,
            value,
            headers,
        })
    }

    #[cold]
    fn stop(&mut self, cause: &'static str) -> BatchError {
        self.rest = &[];
        self.count = self.index;
        BatchError::Record { index: self.index, cause }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.index == self.count && self.rest.is_empty() {
            return None;
        }
        Some(self.take_record().map_err(|cause| self.stop(cause)))
    }
}

/// Takes a length and that many bytes. The inner `None` is null; the outer one is a bad length.
#[inline(always)]
fn take_nullable<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint::take_i32(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

#[inline(always)]
fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_nullable(bytes)??, take_nullable(bytes)?))
}
