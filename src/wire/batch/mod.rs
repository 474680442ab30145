//! Record batches in Kafka's format 2, the same on the wire and on disk.

mod builder;
mod codec;
mod compression;
mod error;
mod header;
mod records;
mod rejection;
mod search;
mod validator;

pub use builder::{BatchBuilder, ProducerStamp, record_bytes};
pub use codec::Codec;
pub use compression::Decompressor;
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP, crc32c, verify};
pub use records::{Headers, Record, Records};
pub use rejection::{MAX_RECORD_ERRORS, Rejection};
pub use search::first_at_or_after;
pub use validator::{Rules, ValidBatch, Validator};
