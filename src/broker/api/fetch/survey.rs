//! Asks the shards of a fetch's partitions what it would get.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use klamm_storage::{Limit, LogId, Records, Watcher, Watermarks};
use klamm_wire::{ErrorCode, Offset};

use super::interest::Token;
use crate::partition::Partition;
use crate::shard::{ByShard, Shard};

#[derive(Clone, Copy)]
pub struct Probe {
    pub log: LogId,
    pub leader_epoch: i32,
    pub offset: Offset,
    pub last_fetched_epoch: i32,
    pub max_bytes: usize,
    pub starts_watch: bool,
}

pub struct Sighting {
    pub probe: Probe,
    pub marks: Watermarks,
    /// The client has records that this log does not: its last epoch here, and where that ends.
    pub diverging: Option<(i32, Offset)>,
    /// Absent if they must come from disk.
    pub records: Option<Records>,
    /// No read can give more than this.
    pub most_bytes: usize,
}

/// What was last seen of the partitions that were looked at.
#[derive(Default)]
pub struct Survey(pub BTreeMap<Token, Result<Sighting, ErrorCode>>);

impl Survey {
    pub async fn update(
        &mut self,
        shard: &Rc<Shard>,
        watcher: &Arc<Watcher>,
        probes: Vec<(Token, Result<Probe, ErrorCode>)>,
    ) {
        let mut by_shard = ByShard::default();
        for (token, probe) in probes {
            match probe {
                Ok(probe) => by_shard.push(shard.owner(probe.log), (token, probe)),
                Err(error) => drop(self.0.insert(token, Err(error))),
            }
        }
        let calls = by_shard.into_iter().map(|(owner, probes)| {
            let watcher = watcher.clone();
            shard.on(owner, async move |owner| {
                let visit = |(token, probe): (Token, Probe)| {
                    let sighting = owner.partition(probe.log).and_then(|partition| {
                        if probe.starts_watch {
                            partition.log.watch(&watcher, token);
                        }
                        look(&partition, probe)
                    });
                    (token, sighting)
                };
                probes.into_iter().map(visit).collect::<Vec<_>>()
            })
        });
        self.0.extend(join_all(calls).await.into_iter().flatten());
    }

    pub fn is_worth_sending(&self, min_bytes: usize) -> bool {
        let mut bytes = 0_usize;
        for sighting in self.0.values() {
            let Ok(Sighting { diverging: None, records, probe, .. }) = sighting else {
                return true;
            };
            bytes = bytes.saturating_add(match records {
                Some(records) if records.has_more => records.len_bytes.max(probe.max_bytes),
                Some(records) => records.len_bytes,
                None => probe.max_bytes.max(1),
            });
        }
        bytes >= min_bytes
    }

    /// A long wait must not keep the cache's memory alive. The records are read again later.
    pub fn let_go_of_records(&mut self) {
        let found = self.0.values_mut().flatten().filter_map(|sighting| sighting.records.as_mut());
        found.for_each(|records| records.pieces.clear());
    }
}

fn look(partition: &Partition, probe: Probe) -> Result<Sighting, ErrorCode> {
    let marks = partition.watermarks()?;
    if probe.offset < marks.start {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    if probe.last_fetched_epoch >= 0 {
        let ours = partition.log.end_of_epoch(probe.last_fetched_epoch, probe.leader_epoch);
        let (epoch, end) = ours.ok_or(ErrorCode::OffsetOutOfRange)?;
        if epoch < probe.last_fetched_epoch || end < probe.offset {
            let records = Some(Records::default());
            return Ok(Sighting {
                probe,
                marks,
                diverging: Some((epoch, end)),
                records,
                most_bytes: 0,
            });
        }
    }
    if probe.offset > marks.end {
        return Err(ErrorCode::OffsetOutOfRange);
    }
    let limit = Limit { max_bytes: probe.max_bytes, at_least_one: true };
    let records = partition.log.read_from_memory(probe.offset, limit);
    let most_bytes = (records.as_ref())
        .map_or_else(|| partition.log.most_bytes_from(probe.offset), |found| found.len_bytes);
    Ok(Sighting { probe, marks, diverging: None, records, most_bytes })
}
