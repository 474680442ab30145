//! The values that records carry: a pool that is made once and then cycled through.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::stamp::{Carrier, STAMP_BYTES};
use crate::BenchError;
use crate::workload::{Codec, Payload, Workload};

/// Small enough for a core's cache. Without compression, nothing gains from the repeats.
const PLAIN_POOL_BYTES: usize = 256 << 10;
/// More than any codec's window, so that no batch shrinks because the pool has come round again.
const COMPRESSED_POOL_BYTES: usize = 4 << 20;
const MAX_POOL_VALUES: usize = 1 << 18;
const MAX_FILE_BYTES: u64 = 100 << 20;
const WORDS: [&str; 16] = [
    "search", "cart", "order", "view", "login", "mobile", "desktop", "europe", "asia", "america",
    "gift", "return", "coupon", "review", "shipping", "wishlist",
];

#[derive(Clone)]
pub struct Values {
    bytes: Vec<u8>,
    ranges: Vec<Range<u32>>,
    pub(super) carrier: Carrier,
}

impl Values {
    pub fn new(workload: &Workload) -> Result<Self, BenchError> {
        let size = workload.record_bytes;
        let carrier = match workload.payload {
            _ if workload.precompress => Carrier::Batch,
            Payload::Random if size >= STAMP_BYTES => Carrier::Value,
            _ => Carrier::Header,
        };
        let mut values = Self { bytes: Vec::new(), ranges: Vec::new(), carrier };
        let is_plain = workload.compression == Codec::None;
        let pool_bytes = if is_plain { PLAIN_POOL_BYTES } else { COMPRESSED_POOL_BYTES };
        let count = pool_bytes.div_ceil(size.max(1)).min(MAX_POOL_VALUES);
        let mut random = SmallRng::seed_from_u64(0);
        match &workload.payload {
            Payload::Random => {
                let mut value = vec![0; size];
                let random_bytes =
                    (size as f64 * (1.0 - workload.compressibility)).round() as usize;
                for _ in 0..count {
                    random.fill(&mut value[..random_bytes]);
                    values.push(&value);
                }
            }
            Payload::Json => {
                (0..count)
                    .for_each(|index| values.push(event(index, size, &mut random).as_bytes()));
            }
            Payload::Whole(path) => values.push(&read(path)?),
            Payload::Lines(path) => {
                let text = read(path)?;
                let lines = text.split(|byte| b"\r\n".contains(byte));
                lines.filter(|line| !line.is_empty()).for_each(|line| values.push(line));
                if values.ranges.is_empty() {
                    return Err(BenchError::Input(format!(
                        "the payload file {path:?} has no lines"
                    )));
                }
            }
        }
        Ok(values)
    }

    fn push(&mut self, value: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(value);
        self.ranges.push(start..self.bytes.len() as u32);
    }

    pub fn mean_bytes(&self) -> f64 {
        self.bytes.len() as f64 / self.ranges.len() as f64
    }

    /// Any index names a value: the pool repeats.
    #[inline]
    pub fn get(&self, index: u32) -> &[u8] {
        &self.bytes[self.range(index)]
    }

    #[inline]
    pub fn get_mut(&mut self, index: u32) -> &mut [u8] {
        let range = self.range(index);
        &mut self.bytes[range]
    }

    #[inline]
    fn range(&self, index: u32) -> Range<usize> {
        let range = &self.ranges[(index % self.ranges.len() as u32) as usize];
        range.start as usize..range.end as usize
    }
}

/// An object of exactly `size` bytes, with fixed names, few distinct words and varied numbers.
/// Below a dozen bytes it is cut off.
fn event(index: usize, size: usize, random: &mut SmallRng) -> String {
    const NOTE: &str = "\"note\":\"";
    const END: &str = "\"}";
    let word = |random: &mut SmallRng| *WORDS.choose(random).expect("there are words");
    let fields = [
        format!("\"id\":{},", 7_000_000 + index),
        format!("\"type\":\"{}\",", word(random)),
        format!("\"user\":{},", random.random_range(0..100_000)),
        format!("\"time\":{},", 1_700_000_000_000 + 10 * index + random.random_range(0..10)),
        format!("\"page\":\"/{}/{}\",", word(random), word(random)),
        format!("\"price\":{:.2},", random.random_range(0.0..500.0)),
        format!("\"currency\":\"EUR\",\"paid\":{},", random.random_bool(0.9)),
        format!("\"session\":\"{:08x}\",", random.random::<u32>()),
    ];
    let mut event = String::from("{");
    for field in fields {
        if event.len() + field.len() + NOTE.len() + END.len() <= size {
            event.push_str(&field);
        }
    }
    event.push_str(NOTE);
    while event.len() < size {
        let _ = write!(event, "{} ", word(random));
    }
    event.truncate(size.saturating_sub(END.len()));
    event.push_str(&END[..END.len().min(size)]);
    event
}

fn read(path: &Path) -> Result<Vec<u8>, BenchError> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is over 100 MiB; use a sample of it"));
        }
        Ok(bytes)
    };
    read().map_err(BenchError::file("read the payload file", path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_values_are_valid_and_have_the_stated_size() {
        let mut random = SmallRng::seed_from_u64(0);
        for size in 0..400 {
            let event = event(size, size, &mut random);
            assert_eq!(event.len(), size);
            assert!(
                size < 11 || serde_json::from_str::<serde_json::Value>(&event).is_ok(),
                "{event}"
            );
        }
    }

    #[test]
    fn a_files_lines_are_sent_as_they_are() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "one\r\n\r\nthe second, longer than a stamp").unwrap();
        let workload =
            Workload { payload: Payload::Lines(file.path().into()), ..Workload::default() };
        let values = Values::new(&workload).unwrap();
        assert_eq!(
            [values.get(2), values.get(3)],
            [&b"one"[..], b"the second, longer than a stamp"]
        );
        assert_eq!(values.carrier, Carrier::Header);
    }
}
