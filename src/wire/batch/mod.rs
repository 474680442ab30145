//! Record batches in Kafka's format 2, the same on the wire and on disk.

mod codec;
mod error;
mod header;

pub use codec::Codec;
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, crc32c, verify};
