//! What Linux says about this machine and this process. Whatever it does not say is unknown.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use crate::results::Host;

pub fn describe() -> Host {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease");
    Host {
        name: klamm_runtime::host::host_name().ok(),
        cpu_model: field(&cpus, "model name").map(str::to_owned),
        cpu_count: cpus.lines().filter(|line| line.starts_with("processor")).count(),
        memory_bytes: kib_field("/proc/meminfo", "MemTotal"),
        kernel: kernel.ok().map(|release| release.trim().to_owned()),
    }
}

pub fn peak_resident_bytes() -> Option<u64> {
    kib_field("/proc/self/status", "VmHWM")
}

fn kib_field(path: &str, name: &str) -> Option<u64> {
    let kib: u64 =
        field(&fs::read_to_string(path).ok()?, name)?.strip_suffix(" kB")?.parse().ok()?;
    Some(kib << 10)
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}

/// The scheduler's account of the thread that opened it.
pub struct ThreadClock(Option<File>);

#[derive(Clone, Copy, Default)]
pub struct ThreadTimes {
    pub running_us: u64,
    /// Ready to run, while another thread had the CPU.
    pub queued_us: u64,
}

impl ThreadClock {
    pub fn open() -> Self {
        Self(File::open("/proc/thread-self/schedstat").ok())
    }

    pub fn read(&self) -> Option<ThreadTimes> {
        let mut line = [0; 80];
        let length = self.0.as_ref()?.read_at(&mut line, 0).ok()?;
        let mut fields = str::from_utf8(&line[..length]).ok()?.split(' ');
        let mut next_us = || Some(fields.next()?.parse::<u64>().ok()? / 1000);
        Some(ThreadTimes { running_us: next_us()?, queued_us: next_us()? })
    }
}
