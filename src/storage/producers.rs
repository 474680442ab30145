//! Idempotence: each producer's epoch and last five batches on one partition.

use std::collections::BTreeMap;

use klamm_wire::Offset;
use klamm_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::AppendError;

/// An idempotent producer has at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SeenBatch {
    first_sequence: i32,
    last_sequence: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    seen_ms: i64,
    batches: SmallVec<[SeenBatch; REMEMBERED_BATCHES]>,
}

impl Producer {
    fn next_sequence(&self) -> i32 {
        self.batches.last().map_or(0, |last| last.last_sequence.checked_add(1).unwrap_or(0))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Producers(BTreeMap<i64, Producer>);

impl Producers {
    /// Returns the original if `batch` is a retry.
    pub fn check(
        &self,
        batch: &BatchHeader,
        never_written: bool,
    ) -> Result<Option<SeenBatch>, AppendError> {
        let expected = match self.0.get(&batch.producer_id) {
            None if batch.producer_id >= 0 && never_written => 0,
            // Its earlier batches may have expired.
            None => return Ok(None),
            Some(known) if batch.producer_epoch < known.epoch => {
                let (current, found) = (known.epoch, batch.producer_epoch);
                return Err(AppendError::StaleProducerEpoch { current, found });
            }
            Some(known) if batch.producer_epoch > known.epoch => 0,
            Some(known) => {
                let sequences = (batch.base_sequence, batch.last_sequence());
                let is_same =
                    |seen: &&SeenBatch| (seen.first_sequence, seen.last_sequence) == sequences;
                if let Some(original) = known.batches.iter().find(is_same) {
                    return Ok(Some(*original));
                }
                known.next_sequence()
            }
        };
        if batch.base_sequence != expected {
            return Err(AppendError::OutOfOrderSequence { expected, found: batch.base_sequence });
        }
        Ok(None)
    }

    pub fn note(&mut self, batch: &BatchHeader, now_ms: i64) {
        let Some(producer) = self.touch(batch, now_ms) else { return };
        // Only in replay: the producer had expired, which the journal does not record.
        if batch.base_sequence != producer.next_sequence() {
            producer.batches.clear();
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.batches.push(SeenBatch {
            first_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp,
        });
    }

    /// Notes a producer whose first batch must be retried. Were it still unknown, its second batch
    /// would be accepted, and the first then refused for good.
    pub fn note_refused(&mut self, batch: &BatchHeader, now_ms: i64) {
        if batch.base_sequence == 0 && !self.0.contains_key(&batch.producer_id) {
            self.touch(batch, now_ms);
        }
    }

    fn touch(&mut self, batch: &BatchHeader, now_ms: i64) -> Option<&mut Producer> {
        if batch.producer_id < 0 {
            return None;
        }
        let producer = self.0.entry(batch.producer_id).or_default();
        if producer.epoch != batch.producer_epoch {
            producer.epoch = batch.producer_epoch;
            producer.batches.clear();
        }
        producer.seen_ms = now_ms;
        Some(producer)
    }

    pub fn expire(&mut self, seen_before_ms: i64) {
        self.0.retain(|_, producer| producer.seen_ms >= seen_before_ms);
    }
}
