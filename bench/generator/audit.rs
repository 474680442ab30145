//! Finds lost, duplicated and reordered records. Its memory grows only with the faults.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

/// What one producer sent to one partition: the records numbered below `sent`.
pub struct Ledger {
    topic: usize,
    pub partition: usize,
    producer: u32,
    sent: u64,
    /// These may or may not have been stored.
    pub unacknowledged: Vec<Range<u64>>,
}

impl Ledger {
    pub fn new(topic: usize, partition: usize, producer: u32, sent: u64) -> Self {
        Self { topic, partition, producer, sent, unacknowledged: Vec::new() }
    }
}

/// What one subscription read from one partition.
pub struct Reading {
    topic: usize,
    partition: usize,
    tracks: FxHashMap<u32, Track>,
    duplicated: u64,
    reordered: u64,
}

/// One producer's records: all below `next` were seen, but for the gaps.
#[derive(Default)]
struct Track {
    next: u64,
    gaps: RangeSet<u64>,
}

impl Reading {
    pub fn new(topic: usize, partition: usize) -> Self {
        Self { topic, partition, tracks: FxHashMap::default(), duplicated: 0, reordered: 0 }
    }

    #[inline]
    pub fn see(&mut self, producer: u32, number: u64) {
        let track = self.tracks.entry(producer).or_default();
        if number >= track.next {
            if number > track.next {
                track.gaps.insert(track.next..number);
            }
            track.next = number.saturating_add(1);
        } else if track.gaps.contains(&number) {
            track.gaps.remove(number..number + 1);
            self.reordered += 1;
        } else {
            self.duplicated += 1;
        }
    }

    /// The number nearest to the producer's next that has this sequence, which wraps at 31 bits.
    pub fn number_of(&self, producer: u32, sequence: i32) -> u64 {
        let next = self.tracks.get(&producer).map_or(0, |track| track.next);
        let ahead = sequence.wrapping_sub(next as i32) << 1 >> 1;
        next.saturating_add_signed(ahead.into())
    }

    fn lost(&self, ledger: &Ledger) -> u64 {
        let track = self.tracks.get(&ledger.producer);
        let mut missing = track.map(|track| track.gaps.clone()).unwrap_or_default();
        let tail = track.map_or(0, |track| track.next)..ledger.sent;
        if !tail.is_empty() {
            missing.insert(tail);
        }
        ledger.unacknowledged.iter().for_each(|numbers| missing.remove(numbers.clone()));
        missing.iter().map(|numbers| numbers.end - numbers.start).sum()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Integrity {
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
}

impl Integrity {
    pub fn plus(self, other: Self) -> Self {
        Self {
            lost: self.lost + other.lost,
            duplicated: self.duplicated + other.duplicated,
            reordered: self.reordered + other.reordered,
        }
    }
}

/// A fault that several subscriptions saw counts once.
pub fn compare(ledgers: &[Ledger], readings: &[Reading]) -> Integrity {
    let mut by_partition = FxHashMap::<_, Vec<_>>::default();
    for reading in readings {
        by_partition.entry((reading.topic, reading.partition)).or_default().push(reading);
    }
    let worst = |readings: &[&Reading], faults: &dyn Fn(&Reading) -> u64| {
        readings.iter().map(|reading| faults(reading)).max().unwrap_or(0)
    };
    let lost = ledgers.iter().filter_map(|ledger| {
        let readings = by_partition.get(&(ledger.topic, ledger.partition))?;
        Some(worst(readings, &|reading| reading.lost(ledger)))
    });
    Integrity {
        lost: lost.sum(),
        duplicated: by_partition.values().map(|all| worst(all, &|one| one.duplicated)).sum(),
        reordered: by_partition.values().map(|all| worst(all, &|one| one.reordered)).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(seen: &[&[u64]], unacknowledged: Option<Range<u64>>) -> (u64, u64, u64) {
        let ledger =
            Ledger { unacknowledged: Vec::from_iter(unacknowledged), ..Ledger::new(0, 0, 7, 5) };
        let read = |numbers: &&[u64]| {
            let mut reading = Reading::new(0, 0);
            numbers.iter().for_each(|&number| reading.see(7, number));
            reading
        };
        let found = compare(&[ledger], &seen.iter().map(read).collect::<Vec<_>>());
        (found.lost, found.duplicated, found.reordered)
    }

    #[test]
    fn each_kind_of_fault_is_told_apart() {
        assert_eq!(faults(&[&[0, 1, 2, 3, 4]], None), (0, 0, 0));
        assert_eq!(faults(&[&[1, 3]], None), (3, 0, 0));
        assert_eq!(faults(&[&[]], None), (5, 0, 0));
        assert_eq!(faults(&[&[0, 1, 2, 1, 2, 3, 4]], None), (0, 2, 0));
        assert_eq!(faults(&[&[0, 3, 4, 1, 2, 2]], None), (0, 1, 2));
    }

    #[test]
    fn a_record_that_was_never_acknowledged_is_not_lost() {
        assert_eq!(faults(&[&[0, 3]], Some(2..5)), (1, 0, 0));
    }

    #[test]
    fn sequences_are_followed_across_their_wrap() {
        let mut reading = Reading::new(0, 0);
        reading.see(7, (1 << 31) + 4);
        assert_eq!(
            [9, i32::MAX].map(|sequence| reading.number_of(7, sequence)),
            [(1 << 31) + 9, (1 << 31) - 1]
        );
    }

    #[test]
    fn the_worst_subscription_counts() {
        assert_eq!(faults(&[&[0, 1, 2, 3, 4], &[0, 1, 2], &[0, 1, 2, 3]], None), (2, 0, 0));
    }
}
