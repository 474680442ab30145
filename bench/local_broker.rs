//! A Klamm of the benchmark's own, in a scratch directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use klamm_runtime::host;
use tempfile::TempDir;

use crate::{BenchError, Setup, units};

const LOG_FILE: &str = "broker.log";
const LOG_LINES_SHOWN: usize = 10;

/// Dropping it kills the broker and deletes its data. The broker also ends with the thread that
/// started it.
pub struct LocalBroker {
    child: Child,
    output: BufReader<ChildStdout>,
    address: String,
    cpus: Vec<usize>,
    scratch: TempDir,
}

impl LocalBroker {
    /// Runs `program serve` on `cpus`, with a new directory in `parent` and these `key=value`s.
    pub fn start(
        program: &Path,
        parent: &Path,
        cpus: &[usize],
        overrides: &[String],
    ) -> Result<Self, BenchError> {
        if !host::supports_direct_io(parent).map_err(BenchError::file("keep data in", parent))? {
            return Err(BenchError::Input(format!(
                "{parent:?} is in memory or lacks O_DIRECT; name a directory on a real disk with --data-dir"
            )));
        }
        let scratch = tempfile::Builder::new().prefix("klamm-bench-").tempdir_in(parent);
        let scratch = scratch.map_err(BenchError::file("create a directory in", parent))?;
        let log_path = scratch.path().join(LOG_FILE);
        let log = File::create(&log_path).map_err(BenchError::file("create", &log_path))?;
        let mut command = Command::new(program);
        // A relative path, because a comma in `parent` would split `log.dirs`.
        command.current_dir(&scratch).arg("serve");
        let shards = format!("shard.cpus={}", units::cpus(cpus));
        let ours = ["listeners=PLAINTEXT://127.0.0.1:0", "log.dirs=data", &shards];
        for setting in overrides.iter().map(String::as_str).chain(ours) {
            command.args(["--override", setting]);
        }
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"KAFKA_") || name == "CLUSTER_ID" {
                command.env_remove(name);
            }
        }
        // In a group of its own, Ctrl-C leaves it running until the results are in.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).process_group(0);
        let mut child = host::kill_with_parent(&mut command)
            .spawn()
            .map_err(BenchError::file("run", program))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut broker = Self { child, output, address: String::new(), cpus: cpus.into(), scratch };
        broker.address = broker.read_address().ok_or_else(|| broker.failure("did not start"))?;
        Ok(broker)
    }

    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    /// A run against this broker, with the generator on `cpus`.
    pub fn setup(&self, cpus: Vec<usize>) -> Setup {
        Setup {
            broker_cpus: Some(self.cpus.clone()),
            data_directory: Some(self.scratch.path().into()),
            ..Setup::new(vec![self.address.clone()], cpus)
        }
    }

    /// Fails, with the end of its log, if the broker has stopped.
    pub fn check(&mut self) -> Result<(), BenchError> {
        match self.child.try_wait() {
            Ok(Some(status)) => Err(self.failure(&format!("has stopped ({status})"))),
            _ => Ok(()),
        }
    }

    fn read_address(&mut self) -> Option<String> {
        (&mut self.output).lines().map_while(Result::ok).find_map(|line| {
            Some(line.strip_prefix("Klamm is listening on ")?.split(' ').next()?.to_owned())
        })
    }

    fn failure(&self, what: &str) -> BenchError {
        let log = fs::read(self.scratch.path().join(LOG_FILE)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        BenchError::LocalBroker([&[what], last].concat().join("\n  "))
    }
}

impl Drop for LocalBroker {
    fn drop(&mut self) {
        // Its data is about to be deleted, so a clean stop would only cost time.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
