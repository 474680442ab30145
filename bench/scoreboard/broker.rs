//! A server's process and its data directory. Both end when it is dropped.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{env, io};

use anyhow::{Context, Result, bail, ensure};
use klamm_runtime::host::kill_with_parent;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::interrupt::wait_until;
use crate::jdk::Jdk;

/// Klamm's default for each shard.
pub const KLAMM_BUDGET_MIB: f64 = 256.0;

/// The options of Kafka's own start script, and a heap that never faults under load.
const KAFKA_LOADED_JVM: &str = "-Xms1G -Xmx1G -XX:+UseG1GC -XX:MaxGCPauseMillis=20 \
    -XX:InitiatingHeapOccupancyPercent=35 -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 \
    -XX:+AlwaysPreTouch";
const KAFKA_SETTINGS: [&str; 7] = [
    "num.network.threads=1",
    "num.io.threads=1",
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "socket.listen.backlog.size=4096",
    // At zero Kafka polls for deletions every millisecond, which costs it 4% of a CPU.
    "log.segment.delete.delay.ms=200",
    "log.initial.task.delay.ms=0",
];
/// Otherwise the controller fences the broker when both wake from SIGSTOP.
const KAFKA_FROZEN_SETTING: &str = "broker.session.timeout.ms=86400000";

/// Where the programs are, and where their data and logs go.
pub struct Launcher {
    pub klamm: PathBuf,
    pub kafka_script: PathBuf,
    pub jdk: Option<Jdk>,
    pub data: PathBuf,
    pub logs: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Klamm,
    /// Set up for load, and for being frozen.
    WarmKafka,
    /// Without the settings that would cost it memory or time at a start.
    FreshKafka,
    Floor,
    /// For the rows that judge latency.
    SpinningFloor,
    FloorWithoutWrite,
}

impl Launcher {
    /// Starts `program` on `cpus`, and waits until its port is open.
    pub fn start(&self, program: Program, cpus: &[usize]) -> Result<Broker> {
        let directory = tempfile::tempdir_in(&self.data)?;
        let [port, controller_port] = free_ports()?;
        let cpu_list = cpu_list(cpus);
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", &cpu_list]).current_dir(directory.path());
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KAFKA_"))
        {
            command.env_remove(name);
        }
        let name = match program {
            Program::Klamm => {
                command.arg(&self.klamm).arg("serve");
                for setting in [format!("port={port}"), format!("shard.cpus={cpu_list}")] {
                    command.arg("--override").arg(setting);
                }
                "klamm"
            }
            Program::WarmKafka | Program::FreshKafka => {
                command
                    .env("PATH", self.path_with_jdk()?)
                    .arg(&self.kafka_script)
                    .args(["node", "."]);
                command
                    .args([port, controller_port].map(|port| port.to_string()))
                    .args(KAFKA_SETTINGS);
                if program == Program::WarmKafka {
                    command.env("KAFKA_JVM_OPTIONS", KAFKA_LOADED_JVM).arg(KAFKA_FROZEN_SETTING);
                    "kafka"
                } else {
                    "kafka-fresh"
                }
            }
            Program::Floor | Program::SpinningFloor | Program::FloorWithoutWrite => {
                // Unlike its path, this names the running binary even after a rebuild.
                command.arg(format!("/proc/{}/exe", std::process::id()));
                command.args(["floor", "--cpus", &cpu_list, "--port", &port.to_string()]);
                command.args(match program {
                    Program::FloorWithoutWrite => &["--skip-write"][..],
                    Program::SpinningFloor => &["--directory=.", "--spin"],
                    _ => &["--directory=."],
                });
                "floor"
            }
        };
        let log = self.logs.join(format!("{name}.log"));
        let output = File::create(&log).with_context(|| format!("cannot create {log:?}"))?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        // In a group of its own, it hears nothing of Ctrl-C, and a script's children die with it.
        kill_with_parent(command.process_group(0));

        let started = Instant::now();
        let child = command.spawn().context("cannot run taskset; install util-linux")?;
        let address = (Ipv4Addr::LOCALHOST, port).into();
        let mut broker = Broker { address, started, child, command, log, directory };
        if matches!(program, Program::WarmKafka | Program::FreshKafka) {
            // Formatting runs in a JVM of its own, and is not part of Kafka's start.
            let formatted = broker.directory().join("formatted");
            broker.wait_for("format its directory", || formatted.exists())?;
            broker.started = Instant::now();
        }
        broker.wait_for_port()?;
        Ok(broker)
    }

    /// Gives a running Kafka this many network threads, and as many for I/O. One change can at most
    /// double or halve them.
    pub fn set_kafka_threads(&self, kafka: &Broker, count: usize) -> Result<()> {
        let mut command = Command::new(&self.kafka_script);
        command.env("PATH", self.path_with_jdk()?).env_remove("KAFKA_JVM_OPTIONS");
        command.args(["tool", "configs", "--bootstrap-server", &kafka.address.to_string()]);
        command.args(["--alter", "--broker", "1", "--add-config"]);
        command.arg(format!("num.network.threads={count},num.io.threads={count}"));
        let output = kill_with_parent(&mut command).output()?;
        ensure!(
            output.status.success(),
            "cannot set Kafka's threads to {count}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }

    fn path_with_jdk(&self) -> Result<OsString> {
        let jdk = self.jdk.as_ref().context("no JDK was chosen")?;
        let path = env::var_os("PATH").unwrap_or_default();
        Ok(env::join_paths([jdk.bin.clone()].into_iter().chain(env::split_paths(&path)))?)
    }

    /// Finishes one trial's writes and deletions, so that the next does not pay for them.
    pub fn sync(&self) -> Result<()> {
        sync_filesystem(&self.data)
    }
}

fn sync_filesystem(directory: &Path) -> Result<()> {
    Ok(nix::unistd::syncfs(File::open(directory)?)?)
}

fn free_ports() -> io::Result<[u16; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?.port(), second.local_addr()?.port()])
}

fn cpu_list(cpus: &[usize]) -> String {
    cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

pub struct Broker {
    pub address: SocketAddr,
    pub started: Instant,
    child: Child,
    command: Command,
    log: PathBuf,
    directory: TempDir,
}

impl Broker {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Kills it, and starts it again on the same data.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        // io_uring releases a dead process's sockets a moment after it exits.
        wait_until("the killed broker's port to close", || {
            Ok(TcpListener::bind(self.address).is_ok())
        })?;
        self.started = Instant::now();
        self.child = self.command.spawn()?;
        self.wait_for_port()
    }

    pub fn freeze(&self) -> Result<()> {
        Ok(killpg(self.pid(), Signal::SIGSTOP)?)
    }

    /// Pins every thread while it is frozen, so that none escapes, and lets it run.
    pub fn thaw_on(&self, cpus: &[usize]) -> Result<()> {
        let output = Command::new("taskset")
            .args(["--all-tasks", "--pid", "--cpu-list", &cpu_list(cpus), &self.pid().to_string()])
            .output()?;
        ensure!(
            output.status.success(),
            "taskset failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(killpg(self.pid(), Signal::SIGCONT)?)
    }

    pub fn sync(&self) -> Result<()> {
        sync_filesystem(self.directory())
    }

    /// Drops its files' clean pages from the page cache. This needs no privileges.
    pub fn evict_files(&self) -> Result<()> {
        let entries = walkdir::WalkDir::new(self.directory()).into_iter().flatten();
        for file in entries.filter_map(|entry| File::open(entry.path()).ok()) {
            nix::fcntl::posix_fadvise(
                file,
                0,
                0,
                nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED,
            )?;
        }
        Ok(())
    }

    /// Waits until a Kafka without topics has removed their directories.
    pub fn wait_for_kafka_to_delete(&self) -> Result<()> {
        wait_until("Kafka to delete its topics", || {
            let mut entries = fs::read_dir(self.directory().join("data"))?.flatten();
            Ok(!entries.any(|entry| {
                !entry.file_name().as_encoded_bytes().starts_with(b"__") && entry.path().is_dir()
            }))
        })
    }

    fn wait_for_port(&mut self) -> Result<()> {
        let address = self.address;
        self.wait_for("open its port", || TcpStream::connect(address).is_ok())
    }

    fn wait_for(&mut self, action: &str, is_done: impl Fn() -> bool) -> Result<()> {
        wait_until(&format!("the server to {action}"), || match self.child.try_wait()? {
            Some(status) => bail!("the server ended with {status}; see {:?}", self.log),
            None => Ok(is_done()),
        })
    }

    fn kill(&mut self) {
        // Once it has been waited for, its id may be another process's.
        if let Ok(None) = self.child.try_wait() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}
