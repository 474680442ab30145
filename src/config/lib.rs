//! Reads Kafka's configuration keys from a file, the environment and the command line.

mod broker;
mod broker_keys;
mod catalog;
mod directories;
mod endpoint;
mod error;
mod id;
mod ignored;
mod kind;
mod listeners;
mod misspelling;
mod protocols;
mod review;
mod settings;
mod single_node;
mod sources;
mod topic;
mod topic_keys;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;

pub use broker::BrokerConfig;
pub use error::ConfigError;
pub use id::{format_uuid, parse_uuid};
pub use listeners::Listener;
pub use settings::Origin;
pub use topic::{Compression, ConfigEntry, TopicConfig, TopicDefaults};

/// A usable configuration, and what its author should hear about it, one line each.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    /// Settings that are harmless but have no effect.
    pub notes: Vec<String>,
    /// Settings that probably do not do what their author meant.
    pub warnings: Vec<String>,
}

/// Reads the configuration and changes nothing on disk.
///
/// The `key=value` overrides win over `KAFKA_*` variables, which win over the file.
pub fn load(
    file: Option<&Path>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    overrides: &[String],
) -> Result<Loaded, ConfigError> {
    let mut warnings = Vec::new();
    let settings = sources::read(file, environment, overrides, &mut warnings)?;
    let notes = review::review(&settings, &mut warnings)?;
    let config = BrokerConfig::read(&settings, &mut warnings)?;
    Ok(Loaded { config, notes, warnings })
}
