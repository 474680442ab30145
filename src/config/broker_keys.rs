//! The broker keys that have an effect. Those that set topics' defaults are in `topic_keys`.

use crate::kind::{INT_MAX, Kind};

const MIB: i64 = 1 << 20;
const COPIES: Kind = Kind::Integer(1, i16::MAX as i64);
const PORT_NUMBER: Kind = Kind::Integer(0, u16::MAX as i64);

pub struct BrokerKey {
    pub name: &'static str,
    pub kind: Kind,
    /// Empty when the key has none.
    pub default: &'static str,
}

macro_rules! broker_keys {
    ($($constant:ident = $name:literal, $kind:expr, $default:literal;)*) => {
        $(pub const $constant: BrokerKey = BrokerKey { name: $name, kind: $kind, default: $default };)*
        pub const BROKER_KEYS: &[BrokerKey] = &[$($constant),*];
    };
}

broker_keys! {
    NODE_ID = "node.id", Kind::int(0), "1";
    BROKER_ID = "broker.id", Kind::int(-1), "-1";
    CLUSTER_ID = "cluster.id", Kind::Text, "";
    RACK = "broker.rack", Kind::Text, "";

    LISTENERS = "listeners", Kind::Text, "PLAINTEXT://127.0.0.1:9092";
    ADVERTISED_LISTENERS = "advertised.listeners", Kind::Text, "";
    PROTOCOL_MAP = "listener.security.protocol.map", Kind::Text, "";
    CONTROLLER_LISTENER_NAMES = "controller.listener.names", Kind::Text, "";
    INTER_BROKER_LISTENER = "inter.broker.listener.name", Kind::Text, "";
    INTER_BROKER_PROTOCOL = "security.inter.broker.protocol", Kind::Text, "PLAINTEXT";
    PORT = "port", PORT_NUMBER, "9092";
    ADVERTISED_HOST = "advertised.host.name", Kind::Text, "";
    ADVERTISED_PORT = "advertised.port", PORT_NUMBER, "";

    LOG_DIRS = "log.dirs", Kind::Text, "";
    LOG_DIR = "log.dir", Kind::Text, "klamm-data";
    METADATA_LOG_DIR = "metadata.log.dir", Kind::Text, "";

    SHARD_CPUS = "shard.cpus", Kind::Text, "";
    SHARD_MEMORY_BYTES = "shard.memory.bytes", Kind::Integer(16 * MIB, MIB * MIB), "268435456";
    JOURNAL_BYTES = "journal.bytes", Kind::Integer(4 * MIB, 4096 * MIB), "";

    REQUEST_MAX_BYTES = "socket.request.max.bytes", Kind::int(1), "104857600";
    SEND_BUFFER_BYTES = "socket.send.buffer.bytes", Kind::NonZero(-1, INT_MAX), "-1";
    RECEIVE_BUFFER_BYTES = "socket.receive.buffer.bytes", Kind::NonZero(-1, INT_MAX), "-1";
    LISTEN_BACKLOG = "socket.listen.backlog.size", Kind::int(1), "4096";
    STALL_TIMEOUT_MS = "socket.stall.timeout.ms", Kind::int(1), "10000";
    MAX_IDLE_MS = "connections.max.idle.ms", Kind::NonZero(-1, i64::MAX), "600000";
    MAX_CONNECTIONS = "max.connections", Kind::int(0), "2147483647";

    AUTO_CREATE_TOPICS = "auto.create.topics.enable", Kind::Boolean, "true";
    DELETE_TOPIC_ENABLE = "delete.topic.enable", Kind::Boolean, "true";
    NUM_PARTITIONS = "num.partitions", Kind::int(1), "1";
    FETCH_MAX_BYTES = "fetch.max.bytes", Kind::int(1024), "57671680";
    FETCH_SESSION_SLOTS = "max.incremental.fetch.session.cache.slots", Kind::int(0), "1000";
    PRODUCER_ID_EXPIRATION_MS = "producer.id.expiration.ms", Kind::int(1), "86400000";

    PROCESS_ROLES = "process.roles", Kind::AnyOf(&["broker", "controller"]), "broker,controller";
    QUORUM_VOTERS = "controller.quorum.voters", Kind::Text, "";
    QUORUM_BOOTSTRAP_SERVERS = "controller.quorum.bootstrap.servers", Kind::Text, "";
    DEFAULT_REPLICATION_FACTOR = "default.replication.factor", COPIES, "1";
    OFFSETS_REPLICATION_FACTOR = "offsets.topic.replication.factor", COPIES, "1";
    TRANSACTIONS_REPLICATION_FACTOR = "transaction.state.log.replication.factor", COPIES, "1";
    TRANSACTIONS_MIN_ISR = "transaction.state.log.min.isr", COPIES, "1";
    SHARES_REPLICATION_FACTOR = "share.coordinator.state.topic.replication.factor", COPIES, "1";
    SHARES_MIN_ISR = "share.coordinator.state.topic.min.isr", COPIES, "1";
}
