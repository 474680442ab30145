//! The hardware, and the two CPUs that the scoreboard uses.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use klamm_runtime::host;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use procfs::{CpuInfo, Current, Meminfo};
use serde::Serialize;

use crate::limits::{Limits, Probe};

/// A loop that only reads the clock loses less than this on a machine without pauses.
const MAX_PAUSED_PERCENT: f64 = 0.5;

#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    pub cpu_count: usize,
    pub memory_gib: f64,
    pub kernel: String,
    pub filesystem: String,
    pub java_version: Option<String>,
    pub cpus: Cpus,
    pub limits: Limits,
    pub latency_shares_a_cpu: bool,
}

#[derive(Clone, Copy, Serialize)]
pub struct Cpus {
    /// It takes the disk's interrupt.
    pub disk: usize,
    pub other: usize,
}

impl Machine {
    /// Takes a few seconds, and keeps the disk under `directory` busy.
    pub fn measure(directory: &Path) -> Result<Self> {
        let allowed = host::allowed_cpus()?;
        ensure!(allowed.len() >= 2, "the scoreboard needs two CPUs, and may use only {allowed:?}");
        let probe = Probe::new(directory)?;
        let disk = probe.interrupt_cpu(&allowed)?;
        let others = allowed.iter().copied().filter(|&cpu| cpu != disk);
        let other = others.min_by_key(|&cpu| core_of(cpu) == core_of(disk)).unwrap_or(disk);
        let cpus = Cpus { disk, other };
        let limits = probe.limits(cpus)?;
        let processors = CpuInfo::current()?;
        Ok(Self {
            processor: processors.model_name(0).unwrap_or(std::env::consts::ARCH).into(),
            cpu_count: processors.num_cores(),
            memory_gib: Meminfo::current()?.mem_total as f64 / f64::from(1 << 30),
            kernel: nix::sys::utsname::uname()?.release().to_string_lossy().into(),
            filesystem: filesystem_of(directory)?,
            java_version: None,
            cpus,
            latency_shares_a_cpu: limits.paused_percent > MAX_PAUSED_PERCENT,
            limits,
        })
    }
}

/// Equal for two hardware threads of one core.
fn core_of(cpu: usize) -> Option<String> {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"))
        .ok()
}

fn filesystem_of(directory: &Path) -> Result<String> {
    let mounts = procfs::process::Process::myself()?.mountinfo()?.into_iter();
    let mount = mounts
        .filter(|mount| directory.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len());
    Ok(mount.with_context(|| format!("no mount holds {directory:?}"))?.fs_type)
}

pub fn pin_this_thread(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &set).with_context(|| format!("cannot run on CPU {cpus:?}"))
}
