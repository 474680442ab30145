//! The scoreboard's rows: what each shows, and its targets.

use self::Target::{Bound, Floor, Lead, Within};
use crate::broker::KLAMM_BUDGET_MIB;
use crate::cases::*;
use crate::figures::Metric::{self, *};
use crate::figures::Server::{Kafka, KafkaFlush};
use crate::figures::{Series, Server};

pub struct Row {
    pub name: &'static str,
    pub lines: &'static [Line],
}

#[derive(Clone, Copy)]
pub struct Line {
    pub case: &'static Case,
    pub metric: Metric,
    pub target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// Only the floor rule.
    Floor,
    /// This many times better than another server.
    Lead(f64, Server),
    /// At most this many times Klamm's own figure in another case.
    Within(f64, &'static Case),
    /// No worse than this value.
    Bound(f64),
}

impl Line {
    /// Whose figure is judged.
    pub fn subject(&self) -> Series {
        (self.case.name, self.case.servers[0])
    }

    /// Whom Klamm's lead is over.
    pub fn peer(&self) -> Server {
        if let Some(Lead(_, peer)) = self.target { peer } else { Kafka }
    }
}

/// The cases that `rows` need, each once, in the order of first use.
pub fn cases_of(rows: &[&Row]) -> Vec<&'static Case> {
    let mut cases = Vec::<&Case>::new();
    for line in rows.iter().flat_map(|row| row.lines) {
        let baseline = if let Some(Within(_, case)) = line.target { Some(case) } else { None };
        for case in baseline.into_iter().chain([line.case]) {
            if !cases.iter().any(|known| known.name == case.name) {
                cases.push(case);
            }
        }
    }
    cases
}

const fn judged(case: &'static Case, metric: Metric, target: Target) -> Line {
    Line { case, metric, target: Some(target) }
}

const fn shown(case: &'static Case, metric: Metric) -> Line {
    Line { case, metric, target: None }
}

/// It needs a directory on a slow disk, so it runs alone.
pub const SLOW_DISK_ROW: Row = Row {
    name: "slow-disk",
    lines: &[
        shown(&SLOW_DISK, ProduceP50Ms),
        judged(&SLOW_DISK, ProduceP99Ms, Lead(10.0, KafkaFlush)),
    ],
};

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row { name: "ping", lines: &[
        judged(&PING, ProduceP50Ms, Floor),
        judged(&PING, ProduceP99Ms, Floor),
    ] },
    Row { name: "neighbour", lines: &[
        judged(&NEIGHBOUR, ProduceP50Ms, Within(2.0, &PING)),
    ] },
    Row { name: "steady", lines: &[
        judged(&STEADY, ProduceP50Ms, Lead(8.0, Kafka)),
        judged(&STEADY, ProduceP99Ms, Lead(5.0, Kafka)),
        judged(&STEADY, EndToEndP50Ms, Lead(8.0, Kafka)),
        judged(&STEADY, EndToEndP99Ms, Lead(5.0, Kafka)),
        shown(&STEADY, RecordsPerCpuS),
    ] },
    Row { name: "fan-out", lines: &[
        judged(&FAN_OUT, EndToEndP99Ms, Lead(10.0, Kafka)),
        shown(&FAN_OUT, RecordsPerCpuS),
    ] },
    Row { name: "small", lines: &[
        judged(&SMALL, RecordsPerS, Lead(5.0, Kafka)),
        shown(&SMALL, RecordsPerCpuS),
    ] },
    Row { name: "bulk", lines: &[
        judged(&BULK, MibPerS, Lead(2.0, Kafka)),
        shown(&BULK, MibPerCpuS),
        judged(&BULK, DiskBytesPerByte, Bound(1.1)),
    ] },
    Row { name: "keyed", lines: &[
        judged(&KEYED, RecordsPerS, Lead(5.0, Kafka)),
        judged(&KEYED, RecordsPerS, Lead(50.0, KafkaFlush)),
        shown(&KEYED, RecordsPerCpuS),
    ] },
    Row { name: "compressed", lines: &[
        judged(&LZ4, RecordsPerS, Lead(2.0, Kafka)),
        shown(&LZ4, RecordsPerCpuS),
        judged(&ZSTD, RecordsPerS, Lead(2.0, Kafka)),
        shown(&ZSTD, RecordsPerCpuS),
    ] },
    Row { name: "backlog", lines: &[
        judged(&BACKLOG, DrainMibPerS, Lead(1.0, Kafka)),
        judged(&BACKLOG, ProduceP99Ms, Lead(4.0, Kafka)),
        judged(&BACKLOG, EndToEndP99Ms, Lead(4.0, Kafka)),
    ] },
    Row { name: "small-shared", lines: &[
        judged(&SMALL_SHARED, RecordsPerS, Lead(5.0, Kafka)),
        shown(&SMALL_SHARED, RecordsPerCpuS),
    ] },
    Row { name: "bulk-shared", lines: &[
        judged(&BULK_SHARED, MibPerS, Lead(2.0, Kafka)),
        shown(&BULK_SHARED, MibPerCpuS),
        judged(&BULK_SHARED, DiskBytesPerByte, Bound(1.1)),
    ] },
    Row { name: "footprint", lines: &[
        judged(&FOOTPRINT, FirstAckMs, Lead(20.0, Kafka)),
        judged(&FOOTPRINT, ResidentMib, Lead(10.0, Kafka)),
        judged(&FOOTPRINT, IdleCpuPercent, Bound(1.0)),
    ] },
    Row { name: "scale", lines: &[
        judged(&PARTITIONS, CreateMs, Lead(2.0, Kafka)),
        judged(&PARTITIONS, PeakResidentMib, Bound(KLAMM_BUDGET_MIB)),
        shown(&PARTITIONS, ProduceP99Ms),
        judged(&CONNECTIONS, PeakResidentMib, Bound(KLAMM_BUDGET_MIB)),
        shown(&CONNECTIONS, ProduceP99Ms),
        judged(&RESTART, RestartMs, Lead(2.0, Kafka)),
        judged(&RESTART, PeakResidentMib, Bound(KLAMM_BUDGET_MIB)),
    ] },
    Row { name: "generator", lines: &[
        judged(&GENERATOR_RECORDS, RecordsPerS, Bound(1e6)),
        judged(&GENERATOR_BYTES, MibPerS, Bound(1536.0)),
    ] },
];
