//! Where each leader epoch's records begin.

use klamm_wire::Offset;
use serde::{Deserialize, Serialize};

const UNDEFINED_EPOCH: i32 = -1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Epochs(Vec<(i32, Offset)>);

impl Epochs {
    pub fn note(&mut self, epoch: i32, base_offset: Offset) {
        if self.0.last().is_none_or(|&(last, _)| last != epoch) {
            self.0.push((epoch, base_offset));
        }
    }

    /// The epoch of the record at `offset`, or of the last one before it.
    pub fn at(&self, offset: Offset) -> Option<i32> {
        let count = self.0.partition_point(|&(_, start)| start <= offset);
        self.0[..count].last().map(|&(epoch, _)| epoch)
    }

    /// The newest epoch up to `wanted`, and where it ends. The `current` epoch counts even before
    /// its first record.
    pub fn end_of(&self, wanted: i32, current: i32, log_end: Offset) -> Option<(i32, Offset)> {
        if wanted == UNDEFINED_EPOCH || wanted > current {
            return None;
        }
        let (older, newer) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= wanted));
        let end = newer.first().map_or(log_end, |&(_, start)| start.min(log_end));
        let found = older.last().filter(|_| wanted < current).map_or(wanted, |&(epoch, _)| epoch);
        Some((found, end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_begins() {
        let mut epochs = Epochs::default();
        epochs.note(0, Offset(0));
        epochs.note(0, Offset(5));
        epochs.note(2, Offset(10));
        let end_of = |wanted, current| {
            epochs.end_of(wanted, current, Offset(15)).map(|(epoch, end)| (epoch, end.0))
        };
        let answers = [-1, 0, 1, 2, 3].map(|wanted| end_of(wanted, 2));
        assert_eq!(answers, [None, Some((0, 10)), Some((0, 10)), Some((2, 15)), None]);
        assert_eq!([end_of(3, 4), end_of(4, 4)], [Some((2, 15)), Some((4, 15))]);
        assert_eq!([9, 10, 15].map(|offset| epochs.at(Offset(offset))), [0, 2, 2].map(Some));
    }
}
