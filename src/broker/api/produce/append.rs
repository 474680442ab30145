//! A batch on the shard that owns its partition.

use klamm_storage::{AppendError, Appended, LogId, RollPolicy};
use klamm_wire::ErrorCode;
use klamm_wire::batch::{Rejection, ValidBatch};

use super::Results;
use super::response::{Place, Refusal, Refused, Stored, UNKNOWN_OFFSET, refuse};
use crate::partition::{Partition, error_code};
use crate::shard::Shard;

/// A batch on its way to its log. An invalid one goes there too, as its reply gives the log's start.
pub struct Routed {
    pub log: LogId,
    pub batch: Result<ValidBatch, Box<Rejection>>,
    pub policy: RollPolicy,
}

/// A batch that waits for its commit.
pub struct Staged {
    partition: Partition,
    appended: Appended,
    append_time: Option<i64>,
}

/// Appends at once, and returns what waits for the commits.
pub fn store_all(
    shard: &Shard,
    batches: Vec<(Place, Routed)>,
    now_ms: i64,
) -> impl Future<Output = Results> + use<> {
    let staged: Vec<_> = stage_all(shard, &batches, now_ms).collect();
    async move {
        let mut results = Vec::with_capacity(staged.len());
        for (place, staged) in staged {
            results.push((place, async { staged?.committed().await }.await));
        }
        results
    }
}

/// With many partitions an append mostly waits for memory. Those waits overlap when the lookups
/// come first, and when no batch is freed in between, which is an atomic operation.
pub fn stage_all(
    shard: &Shard,
    batches: &[(Place, Routed)],
    now_ms: i64,
) -> impl Iterator<Item = (Place, Result<Staged, Refused>)> {
    if batches.len() > 1 {
        let partitions = shard.partitions.borrow();
        for (_, Routed { log, batch, .. }) in batches {
            if let (Some(partition), Ok(batch)) = (partitions.get(log), batch) {
                partition.log.prefetch(&batch.header);
            }
        }
    }
    batches.iter().map(move |(place, batch)| (*place, batch.stage(shard, now_ms)))
}

impl Routed {
    pub fn size_bytes(&self) -> usize {
        self.batch.as_ref().map_or(0, |batch| batch.header.size_bytes)
    }

    fn stage(&self, shard: &Shard, now_ms: i64) -> Result<Staged, Refused> {
        let partition = shard.partition(self.log).map_err(refuse)?;
        let refuse_here =
            |rejection| Box::new(Refusal { rejection, log_start: log_start(&partition) });
        let ValidBatch { header, body, log_append_time } =
            self.batch.as_ref().map_err(|rejection| refuse_here(Rejection::clone(rejection)))?;
        let appended = partition.store.append(&partition.log, *header, body, &self.policy, now_ms);
        let appended = appended.map_err(|error| {
            let code = match error {
                AppendError::OutOfOrderSequence { .. } => ErrorCode::OutOfOrderSequenceNumber,
                AppendError::StaleProducerEpoch { .. } => ErrorCode::InvalidProducerEpoch,
                // Its text names files, which are the operator's business.
                AppendError::Storage(error) => return refuse(error_code(error)),
            };
            refuse_here(Rejection::new(code, error.to_string()))
        })?;
        Ok(Staged {
            partition,
            appended,
            append_time: appended.original_timestamp.or(*log_append_time),
        })
    }
}

impl Staged {
    pub async fn committed(self) -> Result<Stored, Refused> {
        let Self { partition, appended, append_time } = self;
        let committed = partition.store.committed(&partition.log, appended).await;
        committed.map_err(|error| refuse(error_code(error)))?;
        Ok(Stored {
            base_offset: appended.base_offset.0,
            append_time,
            log_start: log_start(&partition),
        })
    }
}

fn log_start(partition: &Partition) -> i64 {
    partition.watermarks().map_or(UNKNOWN_OFFSET, |marks| marks.start.0)
}
