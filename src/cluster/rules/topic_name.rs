//! Which topic names are legal.

use kafka_protocol::ResponseError;

use crate::error::Refusal;

/// Leaves room for "-<partition>" in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 249;

pub fn validate_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let message = if name.is_empty() || name.len() > MAX_NAME_BYTES {
        format!("A topic name takes 1 to {MAX_NAME_BYTES} bytes, and this one has {}.", name.len())
    } else if name == "." || name == ".." {
        format!("A topic cannot be named {name:?}.")
    } else if !name.bytes().all(is_legal) {
        format!("Topic name {name:?} is invalid: use only ASCII letters, digits, '.', '_' and '-'.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidTopicException, message))
}
