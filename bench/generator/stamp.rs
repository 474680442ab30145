//! What a record carries so that a consumer can time it and check it.

pub const STAMP_BYTES: usize = 16;
/// The header that holds the stamp when the value must stay as it is.
pub const STAMP_HEADER: &str = "k";

/// Where a load's records carry their stamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// Over the start of the value.
    Value,
    Header,
    /// They have none, so that batches can be reused. A batch's producer id and sequence stand in.
    Batch,
}

const TAG_BITS: u32 = 24;
const PRODUCER_BITS: u32 = 20;
const NUMBER_BITS: u32 = 40;
/// Enough microseconds for 200 days.
const DUE_BITS: u32 = 44;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub producer: u32,
    /// How many records this producer had for this partition before.
    pub number: u64,
    pub due_us: u64,
}

impl Stamp {
    #[inline]
    pub fn to_bytes(self, tag: u32) -> [u8; STAMP_BYTES] {
        let fields = [
            (u64::from(tag), TAG_BITS),
            (u64::from(self.producer), PRODUCER_BITS),
            (self.number, NUMBER_BITS),
            (self.due_us, DUE_BITS),
        ];
        let pack = |all: u128, (value, bits)| all << bits | u128::from(low(value, bits));
        fields.into_iter().fold(0, pack).to_be_bytes()
    }

    /// The stamp at the start of `bytes`, if it has this tag.
    #[inline]
    pub fn read(bytes: &[u8], tag: u32) -> Option<Self> {
        let mut all = u128::from_be_bytes(*bytes.first_chunk()?);
        let mut take = |bits| {
            let value = low(all as u64, bits);
            all >>= bits;
            value
        };
        let (due_us, number, producer) = (take(DUE_BITS), take(NUMBER_BITS), take(PRODUCER_BITS));
        let is_ours = take(TAG_BITS) == low(tag.into(), TAG_BITS);
        is_ours.then_some(Self { producer: producer as u32, number, due_us })
    }
}

#[inline]
fn low(value: u64, bits: u32) -> u64 {
    value & ((1 << bits) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_reads_back_only_under_its_own_tag() {
        let stamp = Stamp { producer: 999_999, number: (1 << 40) - 1, due_us: 1 << 43 };
        assert_eq!(Stamp::read(&stamp.to_bytes(u32::MAX), u32::MAX), Some(stamp));
        assert_eq!(Stamp::read(&stamp.to_bytes(1), 2), None);
        assert_eq!(Stamp::read(b"short", 2), None);
    }
}
