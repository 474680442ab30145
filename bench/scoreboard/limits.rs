//! What the disk can do, which CPU takes its interrupt, and whether the machine pauses.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use klamm_runtime::{BLOCK_BYTES, run_on_new_shard};
use serde::Serialize;

use crate::figures::MIB;
use crate::machine::Cpus;
use crate::ring_file::{RingFile, filled_blocks};
use crate::spinner::Spinner;

const STEP: Duration = Duration::from_secs(1);
const TRANSFER_BYTES: usize = 1 << 20;
const TRANSFERS_IN_FLIGHT: usize = 8;
/// Not zero, which a virtual disk may store as a hole.
const FILLER: u8 = 0xa5;

#[derive(Serialize)]
pub struct Limits {
    pub write_p50_ms: f64,
    pub write_p99_ms: f64,
    pub write_mib_per_s: f64,
    pub read_mib_per_s: f64,
    /// The time that a spinning thread lost while both CPUs and the disk were busy.
    pub paused_percent: f64,
}

/// Its file is deleted when it is dropped.
pub struct Probe(tempfile::TempPath);

impl Probe {
    pub fn new(directory: &Path) -> Result<Self> {
        Ok(Self(tempfile::NamedTempFile::new_in(directory)?.into_temp_path()))
    }

    /// The CPU among `allowed` whose device interrupts rise most during durable writes.
    pub fn interrupt_cpu(&self, allowed: &[usize]) -> Result<usize> {
        let read =
            || std::fs::read_to_string("/proc/interrupts").context("cannot read /proc/interrupts");
        let before = read()?;
        self.on_shard(allowed[0], async |ring| durable_writes(&ring, STEP / 4).await)?;
        Ok(busiest_cpu(&before, &read()?, allowed).unwrap_or(allowed[0]))
    }

    pub fn limits(&self, cpus: Cpus) -> Result<Limits> {
        self.on_shard(cpus.disk, async move |ring| {
            let times = durable_writes(&ring, STEP).await?;
            let percentile_ms =
                |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1e3;
            let blocks = filled_blocks(FILLER, TRANSFER_BYTES);
            let write = async || ring.append_durably(blocks.clone()).await;
            let write_mib_per_s = bandwidth(write).await?;
            let read_mib_per_s = bandwidth(async || {
                ring.file.read_at(ring.advance(TRANSFER_BYTES), TRANSFER_BYTES).await?;
                Ok(())
            })
            .await?;
            // A lighter load misses the pauses of a machine that has them.
            let (spinner, _second) = (Spinner::start(cpus.other), Spinner::start(cpus.disk));
            durable_writes(&ring, STEP).await?;
            bandwidth(write).await?;
            Ok(Limits {
                write_p50_ms: percentile_ms(50),
                write_p99_ms: percentile_ms(99),
                write_mib_per_s,
                read_mib_per_s,
                paused_percent: spinner.stop()?,
            })
        })
    }

    fn on_shard<T: Send + 'static>(
        &self,
        cpu: usize,
        measure: impl AsyncFnOnce(RingFile) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = PathBuf::from(&self.0);
        run_on_new_shard("probe", cpu, || async { measure(RingFile::create(path).await?).await })?
    }
}

/// The sorted times of one-block writes, at least one.
async fn durable_writes(ring: &RingFile, length: Duration) -> Result<Vec<Duration>> {
    let block = filled_blocks(FILLER, BLOCK_BYTES);
    let (mut times, start) = (Vec::new(), Instant::now());
    while times.is_empty() || start.elapsed() < length {
        let sent = Instant::now();
        ring.append_durably(block.clone()).await?;
        times.push(sent.elapsed());
    }
    times.sort();
    Ok(times)
}

/// In MiB/s.
async fn bandwidth(transfer: impl AsyncFn() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    let lane = async |_| {
        let mut bytes = 0;
        while start.elapsed() < STEP {
            transfer().await?;
            bytes += TRANSFER_BYTES;
        }
        anyhow::Ok(bytes)
    };
    let bytes: usize = try_join_all((0..TRANSFERS_IN_FLIGHT).map(lane)).await?.into_iter().sum();
    Ok(bytes as f64 / MIB / start.elapsed().as_secs_f64())
}

fn busiest_cpu(before: &str, after: &str, allowed: &[usize]) -> Option<usize> {
    let before = device_interrupts(before);
    let rises = device_interrupts(after).into_iter().filter(|((_, cpu), _)| allowed.contains(cpu));
    let rises =
        rises.map(|(key, count)| (count.saturating_sub(*before.get(&key).unwrap_or(&0)), key.1));
    rises.max().map(|(_, cpu)| cpu)
}

/// Counts by interrupt and CPU. Timers and the like have names instead of numbers.
fn device_interrupts(table: &str) -> HashMap<(u32, usize), u64> {
    let mut lines = table.lines().map(str::split_whitespace);
    let heading = lines.next().into_iter().flatten();
    let cpus: Vec<usize> =
        heading.filter_map(|name| name.strip_prefix("CPU")?.parse().ok()).collect();
    let mut counts = HashMap::new();
    for mut words in lines {
        if let Some(number) = words.next().and_then(|name| name.trim_end_matches(':').parse().ok())
        {
            for (&cpu, count) in cpus.iter().zip(words) {
                counts.insert((number, cpu), count.parse().unwrap_or(0));
            }
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_disks_cpu_is_found_by_the_rise_of_a_device_interrupt() {
        let table = |disk, network, timer| {
            format!(
                "      CPU0  CPU2\n 36:  0  {disk}  PCI-MSIX 1-edge virtio1-req.0\n \
                 41:  {network}  0  PCI-MSIX 1-edge virtio3-rx\nLOC:  {timer}  9  Local timer\n"
            )
        };
        let (before, after) = (table(100, 50_000, 0), table(900, 50_010, 7_000));
        assert_eq!(busiest_cpu(&before, &after, &[0, 2]), Some(2));
        assert_eq!(busiest_cpu(&before, &after, &[0, 1]), Some(0));
        assert_eq!(busiest_cpu("", "", &[0, 1]), None);
    }
}
