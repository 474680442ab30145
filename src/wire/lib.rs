//! Kafka's wire format: frames, record batches and codecs. Nothing here does I/O.

pub mod batch;
mod offset;

pub use kafka_protocol::{ResponseError as ErrorCode, messages, protocol};
pub use offset::Offset;
