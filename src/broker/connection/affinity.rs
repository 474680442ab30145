//! Notices when one shard owns nearly all of a connection's traffic.

/// A shard wins once it is this many partitions ahead. Each miss costs it `MISS_PENALTY`, so
/// traffic that is spread out never moves a connection.
const WINNING_LEAD: u32 = 32;
const MISS_PENALTY: u32 = 4;

#[derive(Default)]
pub struct Affinity {
    candidate: usize,
    lead: u32,
}

impl Affinity {
    pub fn note(&mut self, owner: usize) {
        if owner == self.candidate {
            self.lead = WINNING_LEAD.min(self.lead + 1);
        } else if let Some(lead) = self.lead.checked_sub(MISS_PENALTY) {
            self.lead = lead;
        } else {
            *self = Self { candidate: owner, lead: 1 };
        }
    }

    pub fn verdict(&self) -> Option<usize> {
        (self.lead == WINNING_LEAD).then_some(self.candidate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_verdict(owners: impl Iterator<Item = usize>) -> Option<usize> {
        let mut affinity = Affinity::default();
        owners.take(10_000).find_map(|owner| {
            affinity.note(owner);
            affinity.verdict()
        })
    }

    #[test]
    fn only_one_sided_traffic_moves_a_connection() {
        assert_eq!(first_verdict((0..).map(|at| if at % 10 == 0 { 1 } else { 3 })), Some(3));
        assert_eq!(first_verdict((0..).map(|at| at % 2)), None);
        assert_eq!(first_verdict((0..).map(|at| at / 16 % 2)), None);
    }
}
