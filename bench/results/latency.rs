//! An HdrHistogram of microseconds. In JSON it is its percentiles and then the histogram itself.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// The percentiles that reports show, with their names there and in JSON.
pub const PERCENTILES: [(f64, &str, &str); 5] = [
    (0.5, "p50", "p50"),
    (0.9, "p90", "p90"),
    (0.99, "p99", "p99"),
    (0.999, "p99.9", "p99_9"),
    (0.9999, "p99.99", "p99_99"),
];
/// A percentile with fewer samples beyond it is mostly chance.
const MIN_SAMPLES_BEYOND: f64 = 10.0;

#[derive(Clone, Debug)]
pub struct Latency(Histogram<u64>);

impl Default for Latency {
    /// Exact to 0.1%.
    fn default() -> Self {
        Self::with_digits(3)
    }
}

impl Latency {
    /// Exact to 1%, in an eighth of the memory.
    pub(crate) fn coarse() -> Self {
        Self::with_digits(2)
    }

    fn with_digits(digits: u8) -> Self {
        Self(Histogram::new(digits).expect("up to five digits are allowed"))
    }

    #[inline]
    pub(crate) fn record(&mut self, value_us: u64, count: u64) {
        self.0.record_n(value_us, count).expect("it grows to hold any value");
    }

    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("it grows to hold any value");
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The value that this share of the samples does not exceed; 1 gives the greatest.
    pub fn at(&self, quantile: f64) -> Option<u64> {
        (self.count() > 0).then(|| self.0.value_at_quantile(quantile))
    }

    pub fn has_enough_samples_for(&self, quantile: f64) -> bool {
        self.count() as f64 >= (MIN_SAMPLES_BEYOND / (1.0 - quantile)).round()
    }

    pub fn histogram(&self) -> &Histogram<u64> {
        &self.0
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut encoded = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut encoded).map_err(ser::Error::custom)?;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.count())?;
        map.serialize_entry("min", &self.at(0.0))?;
        map.serialize_entry("mean", &self.at(0.0).map(|_| (self.0.mean() * 10.0).round() / 10.0))?;
        for (quantile, _, name) in PERCENTILES {
            map.serialize_entry(name, &self.at(quantile))?;
        }
        map.serialize_entry("max", &self.at(1.0))?;
        map.serialize_entry("histogram", &BASE64_STANDARD.encode(encoded))?;
        map.end()
    }
}

impl<'de> Deserialize<'de> for Latency {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            histogram: String,
        }
        let encoded = BASE64_STANDARD.decode(Stored::deserialize(deserializer)?.histogram);
        let decoded = serialization::Deserializer::new()
            .deserialize(&mut &encoded.map_err(de::Error::custom)?[..]);
        let mut histogram: Histogram<u64> = decoded.map_err(de::Error::custom)?;
        histogram.auto(true);
        Ok(Self(histogram))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_the_percentiles_and_keeps_the_whole_histogram() {
        let mut latency = Latency::default();
        (1..=1000).for_each(|value_us| latency.record(value_us, 1));
        let json = serde_json::to_value(&latency).unwrap();
        assert_eq!(
            ["p50", "p99", "p99_9", "max"].map(|name| json[name].as_u64().unwrap()),
            [500, 990, 999, 1000]
        );
        assert_eq!(serde_json::from_value::<Latency>(json).unwrap().0, latency.0);
        assert!(latency.has_enough_samples_for(0.99) && !latency.has_enough_samples_for(0.999));
    }

    #[test]
    fn no_samples_give_no_percentiles() {
        assert!(serde_json::to_value(Latency::default()).unwrap()["p50"].is_null());
    }
}
