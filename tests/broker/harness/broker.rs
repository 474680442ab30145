//! The `klamm` binary with its settings and directories, across any number of starts.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::TempDir;

use super::process::Process;
use super::{Connection, wait_for, wait_until};

const LOG_LINES_ON_FAILURE: usize = 40;

/// Dropping it kills the broker and deletes its data. That fails the test if the broker had exited
/// by itself or panicked, and prints the broker's log if the test is failing.
pub struct Broker {
    // The process ends before its directory is removed.
    process: Option<Process>,
    root: TempDir,
    address: SocketAddr,
    overrides: BTreeMap<String, String>,
    descriptor_limit: Option<usize>,
}

impl Broker {
    /// A running broker with two shards and one log directory.
    pub fn started() -> Self {
        Self::started_with(&[])
    }

    pub fn started_with(settings: &[(&str, &str)]) -> Self {
        let mut broker = Self::stopped();
        for (key, value) in settings {
            broker.set(key, value);
        }
        broker.start();
        broker
    }

    pub fn stopped() -> Self {
        let parent = env!("CARGO_TARGET_TMPDIR");
        fs::create_dir_all(parent).unwrap();
        // With a loopback address of its own, no other test can take its port during a restart.
        let octet = || rand::random_range(1..255);
        let mut broker = Self {
            process: None,
            root: TempDir::with_prefix_in("broker-", parent).unwrap(),
            address: (Ipv4Addr::new(127, octet(), octet(), octet()), 0).into(),
            overrides: BTreeMap::new(),
            descriptor_limit: None,
        };
        broker.set_address(broker.address);
        broker.set_directories(&["data"]);
        broker.set_shards(2);
        broker.set("journal.bytes", "4194304");
        broker
    }

    /// Like the other setters, it applies from the next start.
    pub fn set(&mut self, key: &str, value: &str) {
        self.overrides.insert(key.to_owned(), value.to_owned());
    }

    pub fn unset(&mut self, key: &str) {
        self.overrides.remove(key);
    }

    pub fn set_address(&mut self, address: SocketAddr) {
        self.address = address;
        self.set("listeners", &format!("PLAINTEXT://{address}"));
    }

    /// The names are relative to the broker's working directory.
    pub fn set_directories(&mut self, names: &[&str]) {
        self.set("log.dirs", &names.join(","));
    }

    pub fn set_shards(&mut self, count: usize) {
        let mask = sched_getaffinity(Pid::this()).unwrap();
        let allowed = (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true));
        // Brokers that run at once should not all crowd onto the first CPU.
        let cpus = allowed.cycle().skip(rand::random_range(0..64)).take(count);
        self.set("shard.cpus", &cpus.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(","));
    }

    pub fn set_descriptor_limit(&mut self, limit: usize) {
        self.descriptor_limit = Some(limit);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A path in the broker's working directory. The default log directory is `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(name)
    }

    pub fn start(&mut self) {
        self.start_with(|command| command);
    }

    /// `adjust` may add arguments and variables. Later starts listen on the same port.
    pub fn start_with(&mut self, adjust: impl FnOnce(&mut Command) -> &mut Command) {
        let mut process = self.spawn(adjust);
        let address = wait_for("the broker to listen", || {
            assert_eq!(process.exit_status(), None, "the broker did not start");
            self.announced_address()
        });
        self.set_address(address);
        self.process = Some(process);
    }

    /// Expects the start to fail, and returns what the broker said.
    pub fn refused_start(&mut self) -> String {
        let mut process = self.spawn(|command| command);
        let status = wait_for("the broker to exit", || {
            assert_eq!(self.announced_address(), None, "the broker started");
            process.exit_status()
        });
        assert_eq!(status.code(), Some(1));
        self.assert_no_panic();
        self.log()
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) {
        let process = self.take_running();
        process.signal(Signal::SIGTERM);
        let status = process.wait();
        assert!(status.success(), "the broker ended with {status}");
        self.assert_no_panic();
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        drop(self.take_running());
        self.assert_no_panic();
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.start();
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address)
    }

    /// All output since the last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("output")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, phrase: &str) {
        wait_until(&format!("{phrase:?} in the log"), || self.log().contains(phrase));
    }

    #[track_caller]
    pub fn assert_memory_stayed_under(&self, limit_bytes: usize) {
        let peak_bytes = self.process.as_ref().unwrap().peak_resident_bytes();
        assert!(peak_bytes < limit_bytes, "the broker has held {} MiB", peak_bytes >> 20);
    }

    fn spawn(&self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Process {
        assert!(self.process.is_none(), "the broker is already running");
        let limit = self.descriptor_limit.map(|limit| format!("ulimit -n {limit} &&"));
        let script = format!(r#"{} exec "$0" serve "$@""#, limit.unwrap_or_default());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_klamm")]);
        for (key, value) in &self.overrides {
            command.args(["--override", &format!("{key}={value}")]);
        }
        let output = File::create(self.path("output")).unwrap();
        command.stdout(output.try_clone().unwrap()).stderr(output);
        Process::spawn(adjust(command.env_clear().current_dir(self.root.path())))
    }

    fn announced_address(&self) -> Option<SocketAddr> {
        let log = self.log();
        let (address, _) = log.split_once("Klamm is listening on ")?.1.split_once(' ')?;
        Some(address.parse().unwrap())
    }

    fn take_running(&mut self) -> Process {
        let mut process = self.process.take().expect("the broker is not running");
        assert_eq!(process.exit_status(), None, "the broker has exited by itself");
        process
    }

    /// A debug build can survive a panic in one of its threads.
    fn assert_no_panic(&self) {
        assert!(!self.log().contains("panicked at"), "the broker panicked:\n{}", self.log());
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("The broker's log ends with:\n{}", last.join("\n"));
        } else if self.process.is_some() {
            self.kill();
        }
    }
}
