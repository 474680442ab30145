//! Idempotence: each producer's epoch and last five batches on one partition.

use std::collections::HashMap;

use klamm_wire::Offset;
use klamm_wire::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::error::AppendError;

/// Clients choose the keys, so the seed is random, except where a simulation must repeat.
#[cfg(not(test))]
type Hasher = foldhash::fast::RandomState;
#[cfg(test)]
type Hasher = foldhash::fast::FixedState;

/// An idempotent producer has at most this many requests in flight.
const REMEMBERED_BATCHES: u8 = 5;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SeenBatch {
    first_sequence: i32,
    last_sequence: i32,
    pub base_offset: Offset,
    pub max_timestamp: i64,
}

/// With many producers and partitions this is rarely in the processor's cache, so a batch that
/// is in order reads only the first fields, which lie beside the map's key.
#[derive(Clone, Default, Serialize, Deserialize)]
#[repr(C)]
struct Producer {
    epoch: i16,
    batch_count: u8,
    /// Where in `batches` the next one goes.
    next_slot: u8,
    next_sequence: i32,
    seen_ms: i64,
    batches: [SeenBatch; REMEMBERED_BATCHES as usize],
}

impl Producer {
    fn forget_batches(&mut self) {
        (self.batch_count, self.next_slot, self.next_sequence) = (0, 0, 0);
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Producers(HashMap<i64, Producer, Hasher>);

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
            Some(known) if batch.base_sequence == known.next_sequence => return Ok(None),
            Some(known) => {
                let sequences = (batch.base_sequence, batch.last_sequence());
                let is_same =
                    |seen: &&SeenBatch| (seen.first_sequence, seen.last_sequence) == sequences;
                if let Some(original) =
                    known.batches.iter().take(known.batch_count.into()).find(is_same)
                {
                    return Ok(Some(*original));
                }
                known.next_sequence
            }
        };
        if batch.base_sequence != expected {
            return Err(AppendError::OutOfOrderSequence { expected, found: batch.base_sequence });
        }
        Ok(None)
    }

    pub fn next_sequence(&self, producer_id: i64) -> Option<i32> {
        self.0.get(&producer_id).map(|producer| producer.next_sequence)
    }

    pub fn note(&mut self, batch: &BatchHeader, now_ms: i64) {
        let Some(producer) = self.touch(batch, now_ms) else { return };
        // Only in replay: the producer had expired, which the journal does not record.
        if batch.base_sequence != producer.next_sequence {
            producer.forget_batches();
        }
        producer.batches[usize::from(producer.next_slot)] = SeenBatch {
            first_sequence: batch.base_sequence,
            last_sequence: batch.last_sequence(),
            base_offset: batch.base_offset,
            max_timestamp: batch.max_timestamp,
        };
        producer.next_slot = (producer.next_slot + 1) % REMEMBERED_BATCHES;
        producer.batch_count = REMEMBERED_BATCHES.min(producer.batch_count + 1);
        producer.next_sequence = batch.last_sequence().checked_add(1).unwrap_or(0);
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
            producer.forget_batches();
        }
        producer.seen_ms = now_ms;
        Some(producer)
    }

    pub fn expire(&mut self, seen_before_ms: i64) {
        self.0.retain(|_, producer| producer.seen_ms >= seen_before_ms);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(producer_epoch: i16, base_sequence: i32, record_count: i32) -> BatchHeader {
        BatchHeader {
            base_offset: Offset(1000 + i64::from(base_sequence)),
            size_bytes: 100,
            leader_epoch: 0,
            crc: 0,
            attributes: 0,
            last_offset_delta: record_count - 1,
            base_timestamp: 0,
            max_timestamp: 0,
            producer_id: 7,
            producer_epoch,
            base_sequence,
            record_count,
        }
    }

    fn having(batches: impl IntoIterator<Item = BatchHeader>) -> Producers {
        let mut producers = Producers::default();
        batches.into_iter().for_each(|batch| producers.note(&batch, 50));
        producers
    }

    #[derive(Debug, PartialEq)]
    enum Verdict {
        New,
        RetryOf(i64),
        Expected(i32),
        Fenced,
    }
    use Verdict::*;

    fn verdict(producers: &Producers, batch: BatchHeader) -> Verdict {
        match producers.check(&batch, false) {
            Ok(seen) => seen.map_or(New, |original| RetryOf(original.base_offset.0)),
            Err(AppendError::OutOfOrderSequence { expected, .. }) => Expected(expected),
            Err(AppendError::StaleProducerEpoch { .. }) => Fenced,
            Err(other) => panic!("{other}"),
        }
    }

    #[test]
    fn only_an_exact_retry_of_the_last_five_batches_is_recognised() {
        let producers = having((0..6).map(|index| batch(0, 2 * index, 2)));
        let verdicts = [(0, 2), (2, 2), (10, 2), (10, 1), (12, 9), (13, 1)]
            .map(|(sequence, count)| verdict(&producers, batch(0, sequence, count)));
        let refused = || Expected(12);
        assert_eq!(verdicts, [refused(), RetryOf(1002), RetryOf(1010), refused(), New, refused()]);
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
        let mut producers = having([batch(0, 0, 1), batch(0, 1, 1)]);
        assert_eq!(verdict(&producers, batch(1, 2, 1)), Expected(0));
        assert_eq!(verdict(&producers, batch(1, 0, 1)), New);
        producers.note(&batch(1, 0, 1), 50);
        assert_eq!(verdict(&producers, batch(1, 1, 1)), New);
        assert_eq!(verdict(&producers, batch(0, 1, 1)), Fenced);
    }

    #[test]
    fn sequences_wrap_around_to_zero() {
        assert_eq!(verdict(&having([batch(0, i32::MAX - 1, 2)]), batch(0, 0, 1)), New);
        assert_eq!(verdict(&having([batch(0, i32::MAX, 3)]), batch(0, 0, 1)), Expected(2));
    }

    #[test]
    fn an_unknown_producer_must_start_at_zero_only_on_a_never_written_log() {
        let producers = Producers::default();
        assert!(producers.check(&batch(0, 5, 1), true).is_err());
        assert!(producers.check(&batch(0, 0, 1), true).is_ok());
        assert_eq!(verdict(&producers, batch(0, 5, 1)), New);
    }

    #[test]
    fn batches_without_a_producer_are_never_retries() {
        let plain = BatchHeader { producer_id: -1, ..batch(-1, -1, 1) };
        assert!(matches!(having([plain]).check(&plain, true), Ok(None)));
    }

    #[test]
    fn a_second_batch_cannot_overtake_a_refused_first_one() {
        let mut producers = Producers::default();
        producers.note_refused(&batch(0, 0, 1), 50);
        assert_eq!(verdict(&producers, batch(0, 1, 1)), Expected(0));
        assert_eq!(verdict(&producers, batch(0, 0, 1)), New);
    }

    #[test]
    fn a_producer_expires_only_when_it_has_been_silent() {
        let mut producers = having([batch(0, 0, 1)]);
        producers.expire(50);
        assert_eq!(verdict(&producers, batch(0, 0, 1)), RetryOf(1000));
        producers.expire(51);
        assert_eq!(verdict(&producers, batch(0, 0, 1)), New);
    }

    #[test]
    fn replay_forgets_the_batches_from_before_an_expiry() {
        let producers = having([batch(0, 0, 1), batch(0, 1, 1), batch(0, 0, 1)]);
        assert_eq!(verdict(&producers, batch(0, 1, 1)), New);
    }
}
