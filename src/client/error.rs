//! What can go wrong between a client and its brokers.

use std::io;
use std::time::Duration;

use klamm_wire::messages::ApiKey;
use klamm_wire::protocol::StrBytes;
use klamm_wire::{ErrorCode, WireError};

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot connect to {address:?}: {cause}\n  Check that a broker listens at that host:port."
    )]
    Unreachable { address: String, cause: io::Error },
    #[error("lost the connection to {address:?}: {cause}")]
    Disconnected { address: String, cause: io::Error },
    #[error("{address:?} did not answer within {limit:?}")]
    TimedOut { address: String, limit: Duration },
    #[error(
        "{address:?} does not answer as a Kafka broker does: {cause}\n  Check the port. It must be \
         a PLAINTEXT listener's, without TLS or SASL."
    )]
    NotKafka { address: String, cause: String },
    #[error("{address:?} serves no version of {api:?} that this client speaks")]
    Unsupported { address: String, api: ApiKey },
    #[error("cannot encode a {api:?} request: {cause}")]
    Encode { api: ApiKey, cause: String },
    #[error("a broker's reply cannot be read: {0}")]
    Malformed(String),
    #[error("cannot {action}: {}{}", error_name(*code), explanation(message))]
    Refused { action: String, code: ErrorCode, message: Option<String> },
}

impl ClientError {
    /// Whether trying again, with fresh metadata and a new connection, may succeed.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected { .. } | Self::TimedOut { .. } => true,
            // A broker that is going down may close a connection before its first reply.
            Self::NotKafka { .. } => true,
            Self::Refused { code, .. } => code.is_retriable(),
            Self::Unsupported { .. } | Self::Encode { .. } | Self::Malformed(_) => false,
        }
    }

    /// The broker's error code, if the broker refused.
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// A name to count it under.
    pub fn name(&self) -> String {
        match self {
            Self::Unreachable { .. } | Self::NotKafka { .. } => "CONNECTION_FAILED".into(),
            Self::Disconnected { .. } => "CONNECTION_LOST".into(),
            Self::TimedOut { .. } => "NO_REPLY".into(),
            Self::Unsupported { .. } | Self::Encode { .. } | Self::Malformed(_) => {
                "PROTOCOL_ERROR".into()
            }
            Self::Refused { code, .. } => error_name(*code),
        }
    }

    pub(crate) fn check(
        code: i16,
        message: Option<&StrBytes>,
        action: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        let Some(code) = ErrorCode::try_from_code(code) else { return Ok(()) };
        Err(Self::Refused { action: action(), code, message: message.map(|text| text.to_string()) })
    }
}

impl From<WireError> for ClientError {
    fn from(error: WireError) -> Self {
        Self::Malformed(match error {
            WireError::Malformed(cause) => cause,
            _ => "it has too many elements".into(),
        })
    }
}

/// The code as Kafka's documentation spells it, such as `NOT_LEADER_OR_FOLLOWER`.
pub fn error_name(code: ErrorCode) -> String {
    if let ErrorCode::Unknown(number) = code {
        return format!("ERROR_{number}");
    }
    let mut name = String::new();
    for letter in format!("{code:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

fn explanation(message: &Option<String>) -> String {
    let text = message.as_deref().filter(|text| !text.is_empty());
    text.map(|text| format!(" ({})", text.replace(char::is_control, " "))).unwrap_or_default()
}
