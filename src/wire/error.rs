//! What can be wrong with a frame.

use crate::reader::{MAX_ARRAY_ELEMENTS, MAX_FIELDS};

/// Why a request cannot be decoded or a response encoded. Kafka closes the connection for each.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("the request has API key {0}, which is unknown; is the client speaking plain Kafka?")]
    UnknownApi(i16),
    #[error("the request is malformed: {0}")]
    Malformed(String),
    #[error(
        "the request has an array of more than {MAX_ARRAY_ELEMENTS} elements or more than \
         {MAX_FIELDS} fields; split it into smaller requests"
    )]
    TooManyElements,
    #[error("the response cannot be encoded at version {version}: {cause}")]
    Encode { version: i16, cause: String },
}

impl WireError {
    pub(crate) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string().trim_end().to_owned())
    }
}
