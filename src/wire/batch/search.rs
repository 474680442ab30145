//! Finds a record in a batch by its time.

use super::{BatchError, BatchHeader, Decompressor};
use crate::Offset;

/// A stored batch passed the limit of its day, which may have been as high as a setting can go.
const MAX_STORED_DECOMPRESSED_BYTES: usize = i32::MAX as usize;

/// The offset and timestamp of the first record whose timestamp is at least `timestamp`, in the
/// stored batch at the start of `batch`. The checksum is not verified.
pub fn first_at_or_after(
    batch: &[u8],
    timestamp: i64,
) -> Result<Option<(Offset, i64)>, BatchError> {
    if BatchHeader::parse(batch)?.max_timestamp < timestamp {
        return Ok(None);
    }
    for record in Decompressor::default().records(batch, MAX_STORED_DECOMPRESSED_BYTES)? {
        let record = record?;
        if record.timestamp >= timestamp {
            return Ok(Some((record.offset, record.timestamp)));
        }
    }
    Ok(None)
}
