//! What a server has used of the CPUs, the disk and memory.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::stat::{major, minor};
use nix::unistd::Pid;
use procfs::process::{Process, StatFlags, all_processes};

use crate::broker::Broker;

/// Of /proc/diskstats, whatever the device's own.
const SECTOR_BYTES: u64 = 512;

/// Reads the counters of one server, cheaply enough to do so under load.
pub struct Meter {
    broker: Pid,
    device: u64,
}

pub struct Reading {
    pub time: Instant,
    pub broker_cpu: Duration,
    /// Write-back, the filesystem's journal and the other workers.
    kernel_cpu: HashMap<i32, Duration>,
    /// Absent if the filesystem has no single block device.
    written_bytes: Option<u64>,
}

impl Meter {
    pub fn new(broker: &Broker) -> Result<Self> {
        Ok(Self { broker: broker.pid(), device: broker.directory().metadata()?.dev() })
    }

    pub fn read(&self) -> Result<Reading> {
        let time = Instant::now();
        let broker_cpu = cpu_time(self.broker).context("the server has ended")?;
        let stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        let kernel_cpu = stats
            .filter(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0)
            .filter_map(|stat| Some((stat.pid, cpu_time(Pid::from_raw(stat.pid)).ok()?)))
            .collect();
        let device = (major(self.device), minor(self.device));
        let disk = (procfs::diskstats()?.into_iter())
            .find(|disk| (disk.major as u64, disk.minor as u64) == device);
        let written_bytes = disk.map(|disk| disk.sectors_written * SECTOR_BYTES);
        Ok(Reading { time, broker_cpu, kernel_cpu, written_bytes })
    }
}

impl Reading {
    /// The server's and the kernel threads'.
    pub fn cpu_since(&self, earlier: &Self) -> Duration {
        let kernel = self.kernel_cpu.iter().map(|(pid, time)| {
            time.saturating_sub(earlier.kernel_cpu.get(pid).copied().unwrap_or_default())
        });
        self.broker_cpu - earlier.broker_cpu + kernel.sum()
    }

    pub fn written_bytes_since(&self, earlier: &Self) -> Option<u64> {
        self.written_bytes?.checked_sub(earlier.written_bytes?)
    }
}

/// Of all its threads, which include io_uring's workers.
fn cpu_time(pid: Pid) -> nix::Result<Duration> {
    Ok(nix::time::clock_getcpuclockid(pid)?.now()?.into())
}

pub struct Memory {
    pub resident_mib: f64,
    pub peak_resident_mib: f64,
}

pub fn memory(broker: &Broker) -> Result<Memory> {
    let status = Process::new(broker.pid().as_raw())?.status()?;
    let mib = |kib: Option<u64>| kib.map(|kib| kib as f64 / 1024.0).context("the server has ended");
    Ok(Memory { resident_mib: mib(status.vmrss)?, peak_resident_mib: mib(status.vmhwm)? })
}
