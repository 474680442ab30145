//! What the tests share.

use bytes::Bytes;
use klamm_wire::batch::{BatchHeader, HEADER_BYTES, Rules};
use klamm_wire::protocol::{Encodable, StrBytes};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

pub const NOW_MS: i64 = 1_800_000_000_000;
pub const HOUR_MS: i64 = 3_600_000;

pub const RULES: Rules = Rules {
    max_batch_bytes: 1_048_588,
    max_decompressed_bytes: 2 << 20,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: HOUR_MS,
    requires_keys: false,
    codec: None,
};

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(9092);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

pub fn encoded(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = Vec::new();
    message.encode(&mut bytes, version).unwrap();
    bytes.into()
}

pub fn joined(header: &BatchHeader, body: &[u8]) -> Bytes {
    [&header.to_bytes()[..], body].concat().into()
}

/// `batch` with its header or body changed, and its size and checksum made right again.
pub fn edited(batch: &[u8], edit: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let mut header = BatchHeader::parse(batch).unwrap();
    let mut body = batch[HEADER_BYTES..].to_vec();
    edit(&mut header, &mut body);
    header.seal(&body);
    joined(&header, &body)
}

/// Byte strings on both sides of the length at which a varint takes a second byte.
pub fn any_bytes() -> impl Strategy<Value = Bytes> {
    (any::<u8>(), prop_oneof![0..4_usize, 60..70_usize, 120..135_usize])
        .prop_map(|(seed, length)| (0..length).map(|i| seed.wrapping_mul(i as u8 | 1)).collect())
}

pub fn any_name() -> impl Strategy<Value = StrBytes> {
    (0..80_usize).prop_map(|length| "é".repeat(length).into())
}

/// A few overwritten bytes, and perhaps a lost end.
#[derive(Clone, Debug)]
pub struct Damage {
    writes: Vec<(Index, u8)>,
    cut: Option<Index>,
}

impl Damage {
    pub fn any() -> impl Strategy<Value = Self> {
        let byte = prop_oneof![any::<u8>(), Just(0), Just(0x7f), Just(0x80), Just(0xff)];
        (vec((any::<Index>(), byte), 0..4), proptest::option::weighted(0.3, any::<Index>()))
            .prop_map(|(writes, cut)| Self { writes, cut })
    }

    pub fn apply(&self, bytes: &[u8]) -> Bytes {
        let mut bytes = bytes.to_vec();
        if !bytes.is_empty() {
            self.writes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes.truncate(self.cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        }
        bytes.into()
    }
}
