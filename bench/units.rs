//! Reads and writes sizes, times, counts and lists of CPUs.

use std::time::Duration;

use bytesize::ByteSize;
use humantime::DurationError;

pub const MIB: f64 = (1 << 20) as f64;
const LONGEST_TIME: Duration = Duration::from_secs(100 * 24 * 3600);
const MAX_CPU: usize = 4095;

/// `1024`, `1KiB` or `1.5MB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>();
    size.map(|size| size.0).map_err(|_| "write a size such as 100, 16KiB or 1MB".into())
}

/// `250us`, `1.5s` or `2m`. Only zero needs no unit.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(time) if time <= LONGEST_TIME => Ok(time),
        Ok(_) | Err(DurationError::NumberOverflow) => Err("it must be at most 100 days".into()),
        Err(DurationError::UnknownUnit { unit, .. }) if unit.eq_ignore_ascii_case("e") => {
            Err("a time takes no exponent, and must be at most 100 days".into())
        }
        Err(_) => Err("write a time with its unit, such as 500us, 5ms, 10s or 2m".into()),
    }
}

/// A time, or a bare number of milliseconds.
pub fn parse_milliseconds(text: &str) -> Result<Duration, String> {
    parse_time(text).or_else(|problem| parse_time(&format!("{text}ms")).map_err(|_| problem))
}

/// `20000`, `20_000`, `20k` or `1.5M`.
pub fn parse_number(text: &str) -> Result<f64, String> {
    let (digits, exponent) = match text.char_indices().next_back() {
        Some((at, 'k' | 'K')) => (&text[..at], "e3"),
        Some((at, 'M')) => (&text[..at], "e6"),
        _ => (text, ""),
    };
    let number = format!("{}{exponent}", digits.replace('_', "")).parse::<f64>().ok();
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| "write a number such as 20000, 20k or 1.5M, with no commas or spaces".into())
}

/// `0,2-3`, sorted and without repeats.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>, String> {
    let number = |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu <= MAX_CPU);
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err("write the CPUs' numbers, such as 1 or 0,2-3".into()),
        }
    }
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

pub fn cpus(cpus: &[usize]) -> String {
    cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// A size that [`parse_size`] reads back exactly.
pub fn exact_size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1_000_000, "MB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes > 0 && bytes.is_multiple_of(*unit)) {
        Some((unit, name)) => format!("{}{name}", bytes / unit),
        None => bytes.to_string(),
    }
}

/// A time that [`parse_time`] reads back exactly.
pub fn exact_time(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// Microseconds, to three digits or so: `87 µs`, `1.25 ms`, `12.0 s`.
pub fn micros(us: f64) -> String {
    match us {
        ..999.5 => format!("{us:.0} µs"),
        ..999_500.0 => format!("{} ms", three_digits(us / 1e3)),
        _ => format!("{} s", three_digits(us / 1e6)),
    }
}

/// With thousands apart, and decimals only while it is small: `1,250,000`, `12.5`.
pub fn number(value: f64) -> String {
    if value < 99.95 && value.fract() != 0.0 {
        return three_digits(value);
    }
    let digits = format!("{value:.0}");
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

pub fn count(count: u64) -> String {
    number(count as f64)
}

pub fn records(records: u64) -> String {
    format!("{} record{}", count(records), if records == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn three_digits(value: f64) -> String {
    match value {
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_take_units() {
        assert_eq!(parse_size("16KiB"), Ok(16_384));
        assert_eq!(parse_size("1.5 MB"), Ok(1_500_000));
        assert_eq!(parse_milliseconds("0.25"), Ok(Duration::from_micros(250)));
        assert_eq!(parse_milliseconds("1s"), Ok(Duration::from_secs(1)));
        assert_eq!(parse_time("0"), Ok(Duration::ZERO));
        assert_eq!(parse_number("1.1M"), Ok(1_100_000.0));
        assert_eq!(parse_cpus("3,0-1,1"), Ok(vec![0, 1, 3]));
    }

    #[test]
    fn ambiguous_values_are_refused() {
        assert!(parse_time("10").is_err());
        assert!(parse_milliseconds("0,5").is_err());
        assert!(parse_size("1,024").is_err() && parse_size("-1").is_err());
        for text in ["20,000", "NaN", "inf", "", "k", "é"] {
            assert!(parse_number(text).is_err(), "{text}");
        }
        assert!(parse_cpus("2-1").is_err() && parse_cpus("0-99999999999").is_err());
    }

    #[test]
    fn figures_read_well() {
        assert_eq!(
            [87.0, 999.6, 12_340.0, 2e6].map(micros),
            ["87 µs", "1.00 ms", "12.3 ms", "2.00 s"]
        );
        assert_eq!([1, 2].map(records), ["1 record", "2 records"]);
        assert_eq!([0.0, 12.54, 1_250_000.4].map(number), ["0", "12.5", "1,250,000"]);
    }
}
