//! The fixed header of a batch, and its checksum.

use bytes::{Buf, BufMut};

use super::{BatchError, Codec};
use crate::Offset;

/// The size of a batch's header. The records follow it.
pub const HEADER_BYTES: usize = 61;
/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;
/// The base offset and the length field, which the length does not count.
pub(super) const PREFIX_BYTES: usize = 12;
pub(super) const MAGIC: i8 = 2;
/// The checksum covers everything from the attributes on.
const CHECKED_FROM: usize = 21;

pub(super) const CODEC_MASK: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;

/// The header of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The whole batch, this header included.
    pub size_bytes: usize,
    pub leader_epoch: i32,
    /// Leaves out `base_offset` and `leader_epoch`, so those can be set freely.
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`. The records need not be there, and the checksum
    /// is not verified. `size_bytes` is then at least [`HEADER_BYTES`].
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let mut fields = prefix(bytes, HEADER_BYTES)?;
        let base_offset = Offset(fields.get_i64());
        let length = fields.get_i32();
        let leader_epoch = fields.get_i32();
        let magic = fields.get_i8();
        if magic != MAGIC {
            return Err(BatchError::Magic(magic));
        }
        if length < (HEADER_BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::Length(length));
        }
        Ok(Self {
            base_offset,
            size_bytes: PREFIX_BYTES + length as usize,
            leader_epoch,
            crc: fields.get_u32(),
            attributes: fields.get_i16(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            record_count: fields.get_i32(),
        })
    }

    #[inline]
    pub fn to_bytes(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.0);
        out.put_i32(self.size_bytes.saturating_sub(PREFIX_BYTES) as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(MAGIC);
        out.put_u32(self.crc);
        out.put_i16(self.attributes);
        out.put_i32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer_id);
        out.put_i16(self.producer_epoch);
        out.put_i32(self.base_sequence);
        out.put_i32(self.record_count);
        bytes
    }

    /// Sets the size and the checksum for a batch made of this header and `body`.
    pub fn seal(&mut self, body: &[u8]) {
        self.size_bytes = HEADER_BYTES + body.len();
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        digest.update(&self.to_bytes()[CHECKED_FROM..]);
        digest.update(body);
        self.crc = digest.finalize() as u32;
    }

    #[inline]
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    #[inline]
    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The last record's sequence, or -1 without one. Zero follows `i32::MAX`.
    #[inline]
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return -1;
        }
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    /// Fails for the three ids that name no codec, which no validated batch has.
    #[inline]
    pub fn codec(&self) -> Result<Codec, BatchError> {
        let id = (self.attributes & CODEC_MASK) as u8;
        Codec::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCodec(id))
    }

    /// Whether `max_timestamp` is the broker's time, and stands for every record's.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    #[inline]
    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }
}

/// Checks the header and the checksum of the batch at the start of `batch`.
pub fn verify(batch: &[u8]) -> Result<BatchHeader, BatchError> {
    let header = BatchHeader::parse(batch)?;
    let computed = crc32c(&prefix(batch, header.size_bytes)?[CHECKED_FROM..]);
    if computed != header.crc {
        return Err(BatchError::Crc { stored: header.crc, computed });
    }
    Ok(header)
}

/// The CRC-32C (Castagnoli) of `bytes`.
// Not inline: crc-fast's loop is compiled where it is called, so it gets this crate's `opt-level`.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

#[inline]
pub(super) fn prefix(bytes: &[u8], needed_bytes: usize) -> Result<&[u8], BatchError> {
    bytes
        .get(..needed_bytes)
        .ok_or(BatchError::Truncated { needed_bytes, present_bytes: bytes.len() })
}
