//! Why a configuration stops the start.

use std::io;
use std::path::PathBuf;

use crate::settings::Origin;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the configuration file {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },

    /// The text could not be split into keys and values. It is not shown, as it may be a secret.
    #[error("cannot read {origin}: {problem}")]
    Malformed { origin: Origin, problem: String },

    /// `value` is quoted, and cut short where it may hold a secret.
    #[error("invalid {key}={value} (from {origin}): {problem}")]
    Invalid { key: String, value: String, origin: Origin, problem: String },

    /// Kafka would accept this, and starting without it would break a promise.
    #[error("cannot honour {key}={value} (from {origin}): {problem}")]
    Unsupported { key: String, value: String, origin: Origin, problem: String },

    #[error(
        "unknown key {key:?} (from {origin}) looks like the security setting {meant}: Klamm has no \
         TLS, SASL or authorization yet, and would start open. Remove the key to accept that"
    )]
    MisspeltSecurityKey { key: String, origin: Origin, meant: &'static str },
}
