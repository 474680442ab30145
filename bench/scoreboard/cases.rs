//! What is run: each case is one workload, on a list of servers, with its CPUs.

use crate::figures::Server::{self, Floor, Kafka, KafkaFlush, Klamm};

/// With journals and indexes on top, this stays within 4 GiB.
pub const MOST_DATA: &str = "3800MiB";

pub type Settings = &'static [(&'static str, &'static str)];

pub struct Case {
    pub name: &'static str,
    pub kind: Kind,
    pub placement: Placement,
    /// One of `klamm bench`'s named workloads, and what to change in it.
    pub workload: &'static str,
    pub settings: Settings,
    /// The first is the one that is judged.
    pub servers: &'static [Server],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Load,
    /// A load whose time runs until sync returns.
    Bulk,
    /// A load on a floor that skips the write.
    Generator,
    /// A load on topics whose creation is timed.
    Partitions,
    /// A load, a kill and a start.
    Restart,
    /// A first start, and no load.
    Footprint,
}

impl Kind {
    /// Whether it times a start, for which the warm Kafka is of no use.
    pub fn times_a_start(self) -> bool {
        matches!(self, Self::Restart | Self::Footprint)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// The broker on the disk interrupt's CPU, and the generator on the other.
    Apart,
    /// As `Apart`, but on a machine that pauses, both on the disk interrupt's CPU.
    Latency,
    /// Both on the other CPU, while a stranger keeps the disk interrupt's busy.
    Neighbour,
    /// Each on both CPUs.
    Shared,
}

const fn load(name: &'static str, placement: Placement, settings: Settings) -> Case {
    let servers = &[Klamm, Kafka, Floor];
    Case { name, kind: Kind::Load, placement, workload: name, settings, servers }
}

const SHORT: Settings = &[("duration", "3s"), ("warmup", "500ms")];
const WITHOUT_FLOOR: &[Server] = &[Klamm, Kafka];

pub const PING: Case = Case {
    servers: &Server::ALL,
    ..load("ping", Placement::Latency, &[("duration", "1500ms"), ("warmup", "300ms")])
};
pub const NEIGHBOUR: Case =
    Case { workload: "ping", ..load("neighbour", Placement::Neighbour, PING.settings) };
pub const STEADY: Case =
    load("steady", Placement::Latency, &[("duration", "4s"), ("warmup", "1s")]);
pub const FAN_OUT: Case = load("fan-out", Placement::Latency, SHORT);
pub const SMALL: Case = Case { servers: &Server::ALL, ..load("small", Placement::Apart, SHORT) };
pub const BULK: Case =
    Case { kind: Kind::Bulk, ..load("bulk", Placement::Apart, &[("data-limit", "3GiB")]) };
pub const KEYED: Case = Case { servers: &Server::ALL, ..load("keyed", Placement::Apart, SHORT) };
pub const LZ4: Case = load("compressed-lz4", Placement::Apart, &[("duration", "2s")]);
pub const ZSTD: Case = load("compressed-zstd", Placement::Apart, LZ4.settings);
pub const BACKLOG: Case =
    Case { servers: WITHOUT_FLOOR, ..load("backlog", Placement::Apart, &[("backlog", "3600MiB")]) };
pub const SMALL_SHARED: Case =
    Case { workload: "small", ..load("small-shared", Placement::Shared, SHORT) };
pub const BULK_SHARED: Case = Case { name: "bulk-shared", placement: Placement::Shared, ..BULK };

/// The rate is one that Kafka-flush can sustain, so that its latency is not just a growing queue.
pub const SLOW_DISK: Case = Case {
    workload: "keyed",
    servers: &[Klamm, KafkaFlush, Floor],
    ..load("slow-disk", Placement::Latency, &[("throughput", "80"), ("duration", "25s")])
};

pub const FOOTPRINT: Case = Case {
    kind: Kind::Footprint,
    servers: WITHOUT_FLOOR,
    ..load("footprint", Placement::Shared, &[])
};
/// Kafka refuses to create 10,000 partitions in one request.
pub const PARTITIONS: Case = Case {
    kind: Kind::Partitions,
    servers: WITHOUT_FLOOR,
    ..load(
        "many-partitions",
        Placement::Apart,
        &[("topics", "2"), ("partitions", "5000"), ("duration", "3s"), ("warmup", "2s")],
    )
};
pub const CONNECTIONS: Case =
    Case { servers: WITHOUT_FLOOR, ..load("many-connections", Placement::Apart, SHORT) };
pub const RESTART: Case = Case {
    kind: Kind::Restart,
    workload: "bulk",
    servers: WITHOUT_FLOOR,
    ..load("restart", Placement::Apart, &[("duration", "2m"), ("verify", "false")])
};

pub const GENERATOR_RECORDS: Case = Case {
    name: "generator-100B",
    kind: Kind::Generator,
    placement: Placement::Apart,
    workload: "bulk",
    settings: &[("record-size", "100"), ("duration", "1s"), ("data-limit", "1TiB")],
    servers: &[Floor],
};
pub const GENERATOR_BYTES: Case = Case {
    name: "generator-1KiB",
    settings: &[("duration", "1s"), ("data-limit", "1TiB")],
    ..GENERATOR_RECORDS
};

/// What Kafka's compiler sees before anything is measured, whichever rows were chosen.
pub const KAFKA_WARM_UP: [(&Case, Settings); 7] = [
    (&SMALL, &[]),
    (&STEADY, &[]),
    (&KEYED, &[("partitions", "100")]),
    (&LZ4, &[("duration", "1s")]),
    (&ZSTD, &[("duration", "1s")]),
    (&BULK, &[("data-limit", "512MiB")]),
    (&PING, &[("topic-config", "flush.messages=1")]),
];
