//! HdrHistogram's own file formats, for its plotters and log processors.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use crate::Results;
use crate::results::Latency;

const MICROS_PER_MS: f64 = 1000.0;
const TICKS_PER_HALF_DISTANCE: u32 = 5;

/// A percentile distribution (`.hgrm`), in milliseconds.
pub fn hgrm(latency: &Latency) -> String {
    let histogram = latency.histogram();
    let mut text = format!(
        "{:>12} {:>14} {:>10} {:>14}\n\n",
        "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
    );
    let mut so_far = 0;
    for step in histogram.iter_quantiles(TICKS_PER_HALF_DISTANCE) {
        so_far += step.count_since_last_iteration();
        let (value_ms, quantile) =
            (step.value_iterated_to() as f64 / MICROS_PER_MS, step.quantile_iterated_to());
        let _ = write!(text, "{value_ms:12.3} {quantile:2.12} {so_far:10}");
        let _ = if quantile < 1.0 {
            writeln!(text, " {:14.2}", 1.0 / (1.0 - quantile))
        } else {
            writeln!(text)
        };
    }
    let [mean, deviation, max] =
        [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|us| us / MICROS_PER_MS);
    let sub_buckets = (2 * 10_u32.pow(histogram.sigfig().into())).next_power_of_two();
    let _ = writeln!(text, "#[Mean    = {mean:12.3}, StdDeviation   = {deviation:12.3}]");
    let _ = writeln!(text, "#[Max     = {max:12.3}, Total count    = {:12}]", histogram.len());
    let _ = writeln!(
        text,
        "#[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]",
        histogram.buckets()
    );
    text
}

/// An interval log (`.hlog`) of microseconds, without the warm-up. Produce latency has no tag.
pub fn hlog(results: &Results) -> io::Result<Vec<u8>> {
    let started = humantime::parse_rfc3339(&results.started).map_err(io::Error::other)?;
    let (mut bytes, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("klamm bench: microseconds from the planned send. Produce latency has no tag.")
        .with_start_time(started)
        .with_base_time(started)
        .with_max_value_divisor(MICROS_PER_MS)
        .begin_log_with(&mut bytes, &mut serializer)?;
    let time = |seconds| Duration::try_from_secs_f64(seconds).map_err(io::Error::other);
    for interval in results.timeline.iter().filter(|interval| !interval.is_warmup) {
        let (start, length) = (time(interval.start_seconds)?, time(interval.seconds)?);
        let end_to_end = (results.end_to_end_us.count() > 0)
            .then_some((&interval.end_to_end_us, Tag::new("end_to_end")));
        for (latency, tag) in [(&interval.produce_us, None)].into_iter().chain(end_to_end) {
            log.write_histogram(latency.histogram(), start, length, tag)
                .map_err(io::Error::other)?;
        }
    }
    Ok(bytes)
}
