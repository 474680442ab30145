//! Kafka's wire format: frames, record batches and codecs. Nothing here does I/O.

pub mod batch;
mod error;
pub mod fetch;
mod offset;
pub mod produce;
mod reader;
pub mod request;
pub mod varint;

pub use error::WireError;
pub use kafka_protocol::{ResponseError as ErrorCode, messages, protocol};
pub use offset::Offset;
pub use reader::Reader;
