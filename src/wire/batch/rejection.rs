//! Why a producer's batch is refused, in the terms of a Produce response.

use super::BatchError;
use crate::ErrorCode;

/// The most records that a [`Rejection`] names.
pub const MAX_RECORD_ERRORS: usize = 10;

/// The error for one partition of a Produce request.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub code: ErrorCode,
    pub message: Option<String>,
    /// The index in the batch and the fault of the first [`MAX_RECORD_ERRORS`] bad records.
    pub record_errors: Vec<(i32, String)>,
    /// The records were not one batch that this request may carry. Kafka finds that out before it
    /// looks at the log, so its reply says nothing about the log.
    pub is_framing: bool,
}

impl Rejection {
    #[cold]
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..code.into() }
    }
}

impl From<ErrorCode> for Rejection {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None, record_errors: Vec::new(), is_framing: false }
    }
}

impl From<BatchError> for Rejection {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::Magic(0 | 1)
            | BatchError::Truncated { .. }
            | BatchError::DecompressedTooLarge { .. }
            | BatchError::Record { .. } => ErrorCode::InvalidRecord,
            BatchError::Magic(_) | BatchError::Length(_) | BatchError::Crc { .. } => {
                ErrorCode::CorruptMessage
            }
            // Kafka has no code for these two. Clients do not retry this one, which is right.
            BatchError::UnknownCodec(_) | BatchError::Compression { .. } => {
                ErrorCode::UnknownServerError
            }
        };
        Self::new(code, error.to_string())
    }
}

/// Collects the well-formed records of a batch that break their topic's rules.
#[derive(Default)]
pub(super) struct RecordErrors {
    first: Vec<(i32, String)>,
    count: usize,
    any_timestamp: bool,
}

impl RecordErrors {
    #[cold]
    pub fn add(&mut self, index: i32, code: ErrorCode, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.any_timestamp |= code == ErrorCode::InvalidTimestamp;
        if self.first.len() < MAX_RECORD_ERRORS {
            self.first.push((index, describe()));
        }
    }

    pub fn into_result(self) -> Result<(), Rejection> {
        let Some((index, cause)) = self.first.first() else { return Ok(()) };
        let message =
            format!("{} of the batch's records are refused; record {index}: {cause}", self.count);
        let code =
            if self.any_timestamp { ErrorCode::InvalidTimestamp } else { ErrorCode::InvalidRecord };
        Err(Rejection { record_errors: self.first, ..Rejection::new(code, message) })
    }
}
