//! What can be wrong with a batch's bytes.

use super::Codec;

/// Why bytes cannot be read as a record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short: it needs {needed_bytes} bytes and has {present_bytes}")]
    Truncated { needed_bytes: usize, present_bytes: usize },
    #[error("the batch has format (magic) {0}, and only format 2 is supported")]
    Magic(i8),
    #[error("the batch's length field is {0}, too small for its own header")]
    Length(i32),
    #[error("the batch's stored CRC is {stored:#010x}, but its bytes give {computed:#010x}")]
    Crc { stored: u32, computed: u32 },
    #[error("the batch names compression type {0}, which does not exist")]
    UnknownCodec(u8),
    #[error("the batch's {codec} data cannot be decompressed: {cause}")]
    Compression { codec: Codec, cause: String },
    #[error("the batch decompresses to more than the limit of {limit_bytes} bytes")]
    DecompressedTooLarge { limit_bytes: usize },
    #[error("record {index} of the batch is malformed: {cause}")]
    Record { index: i32, cause: &'static str },
}
