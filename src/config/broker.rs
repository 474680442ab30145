//! The broker's settings, typed.

use std::path::PathBuf;
use std::time::Duration;

use uuid::Uuid;

use crate::broker_keys::{self as keys, BrokerKey};
use crate::error::ConfigError;
use crate::id::parse_uuid;
use crate::listeners::{Listener, Listeners};
use crate::settings::Settings;
use crate::topic::TopicDefaults;
use crate::{directories, single_node};

const MAX_SHARDS: usize = 1024;

/// A century: never in practice, yet safe to add to an `Instant` and to count in nanoseconds.
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub node_id: i32,
    pub cluster_id: Option<Uuid>,
    pub rack: Option<String>,
    /// The listeners for clients: at least one, all plaintext.
    pub listeners: Vec<Listener>,
    /// At least one, all absolute, none inside another.
    pub log_dirs: Vec<PathBuf>,
    /// Absolute. Either equal to one of `log_dirs`, or apart from them all.
    pub metadata_log_dir: Option<PathBuf>,
    /// The CPU of each shard; a CPU may repeat. `None` means one shard for each available CPU.
    pub shard_cpus: Option<Vec<usize>>,
    /// Each shard's budget for cache, unwritten data, requests and replies.
    pub shard_memory_bytes: usize,
    /// The size of each shard's journal in each directory. `None` sizes it by the filesystem.
    pub journal_bytes: Option<u64>,
    pub socket_request_max_bytes: usize,
    /// `None` lets the kernel tune it.
    pub socket_send_buffer_bytes: Option<usize>,
    /// `None` lets the kernel tune it.
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: i32,
    /// How long a connection may make no progress in the middle of a request.
    pub socket_stall_timeout: Duration,
    /// At most a century, which stands for never.
    pub connections_max_idle: Duration,
    pub max_connections: usize,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub producer_id_expiration_ms: i64,
    pub topic_defaults: TopicDefaults,
}

impl BrokerConfig {
    /// The settings must have passed `review`, which checks each value's range.
    pub(crate) fn read(
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<Self, ConfigError> {
        let node_id = node_id(settings)?;
        let listeners = Listeners::read(settings, warnings)?;
        single_node::check(settings, node_id, &listeners)?;
        let log_dirs = directories::log_dirs(settings, warnings)?;
        let max_idle_ms = unless_negative(settings, &keys::MAX_IDLE_MS)?;
        Ok(Self {
            node_id,
            cluster_id: cluster_id(settings)?,
            rack: rack(settings)?,
            listeners: listeners.for_clients,
            metadata_log_dir: directories::metadata_log_dir(settings, &log_dirs)?,
            log_dirs,
            shard_cpus: shard_cpus(settings)?,
            shard_memory_bytes: settings.value(&keys::SHARD_MEMORY_BYTES)?,
            journal_bytes: settings.optional(&keys::JOURNAL_BYTES)?,
            socket_request_max_bytes: settings.value(&keys::REQUEST_MAX_BYTES)?,
            socket_send_buffer_bytes: unless_negative(settings, &keys::SEND_BUFFER_BYTES)?,
            socket_receive_buffer_bytes: unless_negative(settings, &keys::RECEIVE_BUFFER_BYTES)?,
            socket_listen_backlog: settings.value(&keys::LISTEN_BACKLOG)?,
            socket_stall_timeout: Duration::from_millis(settings.value(&keys::STALL_TIMEOUT_MS)?),
            connections_max_idle: max_idle_ms.map_or(NEVER, Duration::from_millis).min(NEVER),
            max_connections: settings.value(&keys::MAX_CONNECTIONS)?,
            auto_create_topics: settings.value(&keys::AUTO_CREATE_TOPICS)?,
            delete_topic_enable: settings.value(&keys::DELETE_TOPIC_ENABLE)?,
            num_partitions: settings.value(&keys::NUM_PARTITIONS)?,
            default_replication_factor: settings.value(&keys::DEFAULT_REPLICATION_FACTOR)?,
            fetch_max_bytes: settings.value(&keys::FETCH_MAX_BYTES)?,
            fetch_session_slots: settings.value(&keys::FETCH_SESSION_SLOTS)?,
            producer_id_expiration_ms: settings.value(&keys::PRODUCER_ID_EXPIRATION_MS)?,
            topic_defaults: TopicDefaults::read(settings)?,
        })
    }
}

/// For keys where -1 turns the setting off.
fn unless_negative<Unsigned: TryFrom<i64>>(
    settings: &Settings,
    key: &BrokerKey,
) -> Result<Option<Unsigned>, ConfigError> {
    Ok(settings.value::<i64>(key)?.try_into().ok())
}

fn node_id(settings: &Settings) -> Result<i32, ConfigError> {
    match (settings.optional::<i32>(&keys::NODE_ID)?, settings.value(&keys::BROKER_ID)?) {
        (_, -1) => settings.value(&keys::NODE_ID),
        (Some(node_id), broker_id) if node_id != broker_id => Err(settings
            .or_default(&keys::BROKER_ID)
            .invalid(format!("node.id is {node_id}; make them equal, or remove one"))),
        (_, broker_id) => Ok(broker_id),
    }
}

fn cluster_id(settings: &Settings) -> Result<Option<Uuid>, ConfigError> {
    let Some(setting) = settings.non_empty(&keys::CLUSTER_ID) else { return Ok(None) };
    setting.check_literal(&setting.value)?;
    parse_uuid(&setting.value).map(Some).ok_or_else(|| {
        setting.invalid(
            "it must be 16 bytes in URL-safe base64, which is 22 characters such as \
             a2xhbW0tY2x1c3Rlci0wMQ; or leave it unset",
        )
    })
}

fn rack(settings: &Settings) -> Result<Option<String>, ConfigError> {
    let Some(setting) = settings.non_empty(&keys::RACK) else { return Ok(None) };
    setting.check_literal(&setting.value)?;
    // Metadata replies carry it behind a 16-bit length.
    if i16::try_from(setting.value.len()).is_err() {
        return Err(setting.invalid(format!("it must be at most {} bytes long", i16::MAX)));
    }
    Ok(Some(setting.value.clone()))
}

fn shard_cpus(settings: &Settings) -> Result<Option<Vec<usize>>, ConfigError> {
    let Some(setting) = settings.non_empty(&keys::SHARD_CPUS) else { return Ok(None) };
    let mut cpus = Vec::new();
    for item in setting.items()? {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
            (Ok(first), Ok(last)) if first <= last => cpus.extend((first..=last).map(usize::from)),
            _ => return Err(setting.invalid("it must list CPUs and rising ranges, such as 0-3,6")),
        }
        if cpus.len() > MAX_SHARDS {
            return Err(setting.invalid(format!("it may list at most {MAX_SHARDS} CPUs")));
        }
    }
    Ok(Some(cpus))
}
