//! One run: the machine's limits, then every case on every server, round after round.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;
use std::{fs, iter};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use klamm_runtime::host;

use crate::broker::Launcher;
use crate::cases::Case;
use crate::figures::{Server, Trial, Trials, rounded};
use crate::jdk::Jdk;
use crate::load::Measured;
use crate::machine::Machine;
use crate::output::{self, OUTPUT_DIRECTORY, Section};
use crate::rows::{ROWS, Row, SLOW_DISK_ROW, cases_of};
use crate::trial::Runner;
use crate::{interrupt, report};

const KAFKA_SCRIPT: &str = "scripts/kafka";
const MIN_PUBLISHED_ROUNDS: u16 = 3;
const MIN_FREE_BYTES: u64 = 5 << 30;
const MIN_SLOW_WRITE_MS: f64 = 0.9;

#[derive(clap::Args)]
pub struct Options {
    /// The rows to run, with commas between them [default: all but slow-disk]
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(all_rows().map(|row| row.name)))]
    rows: Vec<String>,
    /// The servers to measure, where a row names them
    #[arg(long, value_delimiter = ',', default_value = "klamm,kafka,kafka-flush,floor")]
    servers: Vec<Server>,
    /// How often each server runs each row
    #[arg(long, default_value_t = MIN_PUBLISHED_ROUNDS, value_parser = clap::value_parser!(u16).range(1..=100))]
    rounds: u16,
    /// The broker to measure
    #[arg(long, value_name = "BINARY", default_value = "target/release/klamm")]
    klamm: PathBuf,
    /// A directory on the disk to measure [default: target/scoreboard]
    #[arg(long)]
    directory: Option<PathBuf>,
    /// Where broker and generator run for latency [default: together if the machine pauses]
    #[arg(long, value_name = "WHERE")]
    latency_cpus: Option<LatencyCpus>,
    /// Rewrite the figures of docs/performance.md
    #[arg(long)]
    publish: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LatencyCpus {
    Together,
    Apart,
}

fn all_rows() -> impl Iterator<Item = &'static Row> {
    ROWS.iter().chain(iter::once(&SLOW_DISK_ROW))
}

impl Options {
    fn section(&self) -> Result<Section> {
        let is_slow = |name: &String| name == SLOW_DISK_ROW.name;
        let section = if self.rows.iter().any(is_slow) { Section::SlowDisk } else { Section::Main };
        ensure!(
            section == Section::Main || (self.rows.iter().all(is_slow) && self.directory.is_some()),
            "slow-disk runs alone, and needs --directory on a disk that takes about 1 ms to flush"
        );
        let is_whole = (section == Section::SlowDisk || self.rows.is_empty())
            && Server::ALL.iter().all(|server| self.servers.contains(server))
            && self.rounds >= MIN_PUBLISHED_ROUNDS;
        ensure!(
            is_whole || !self.publish,
            "--publish needs every row, every server and at least {MIN_PUBLISHED_ROUNDS} rounds, so \
             that the page's figures come from one run"
        );
        Ok(section)
    }

    fn chosen_rows(&self) -> Vec<&'static Row> {
        if self.rows.is_empty() {
            return ROWS.iter().collect();
        }
        all_rows().filter(|row| self.rows.iter().any(|name| name == row.name)).collect()
    }
}

pub fn run(options: Options) -> Result<()> {
    let section = options.section()?;
    let rows = options.chosen_rows();
    let mut turns = Vec::new();
    for case in cases_of(&rows) {
        let servers = case.servers.iter().filter(|server| options.servers.contains(server));
        turns.extend(servers.map(|&server| (case, server)));
    }
    ensure!(!turns.is_empty(), "none of these rows runs on any of these servers");
    let kafka_script = fs::canonicalize(KAFKA_SCRIPT).with_context(|| {
        format!("cannot find {KAFKA_SCRIPT}; run this from the repository's root")
    })?;
    let klamm = std::path::absolute(&options.klamm)?;
    ensure!(
        klamm.is_file() || turns.iter().all(|&(_, server)| server != Server::Klamm),
        "there is no broker at {klamm:?}; run `make build`, or name one with --klamm"
    );
    let needs_kafka = turns.iter().any(|(_, server)| server.is_kafka());
    let jdk = needs_kafka.then(|| prepare_kafka(&kafka_script)).transpose()?;
    interrupt::listen()?;
    host::raise_limits()?;

    fs::create_dir_all(OUTPUT_DIRECTORY)
        .with_context(|| format!("cannot create {OUTPUT_DIRECTORY}"))?;
    let parent = options.directory.as_deref().unwrap_or(Path::new(OUTPUT_DIRECTORY));
    let data = data_directory(parent, section)?;
    let mut machine = Machine::measure(data.path())?;
    machine.java_version = jdk.as_ref().map(|jdk| jdk.version.clone());
    if let Some(choice) = options.latency_cpus {
        machine.latency_shares_a_cpu = choice == LatencyCpus::Together;
    }
    println!("{}", report::hardware(&machine));
    ensure!(
        section == Section::Main || machine.limits.write_p50_ms >= MIN_SLOW_WRITE_MS,
        "{parent:?} is not on a slow disk: a durable write there should take 1 ms or more"
    );

    let logs = OUTPUT_DIRECTORY.into();
    let launcher = Launcher { klamm, kafka_script, jdk, data: data.path().into(), logs };
    let trials = run_rounds(Runner::new(launcher, &machine), &turns, options.rounds.into());
    drop(data);
    let was_whole = interrupt::check();
    let publish = (options.publish && was_whole.is_ok()).then_some(section);
    output::write(&rows, &trials, &machine, publish)?;
    was_whole?;
    ensure!(trials.0.iter().all(|trial| trial.failure.is_none()), "some trials failed");
    Ok(())
}

fn prepare_kafka(script: &Path) -> Result<Jdk> {
    let jdk = Jdk::newest()?;
    let status = Command::new(script).arg("install").status()?;
    ensure!(status.success(), "cannot install Kafka; leave it out with --servers klamm,floor");
    Ok(jdk)
}

fn data_directory(parent: &Path, section: Section) -> Result<tempfile::TempDir> {
    let unusable = || format!("cannot keep data in {parent:?}");
    let parent = fs::canonicalize(parent).with_context(unusable)?;
    ensure!(
        host::supports_direct_io(&parent).with_context(unusable)?,
        "{parent:?} is not on a disk that takes O_DIRECT; name another with --directory"
    );
    ensure!(
        section == Section::SlowDisk || host::disk_space(&parent)?.free_bytes >= MIN_FREE_BYTES,
        "{parent:?} needs {} GiB free; make room, or name another with --directory",
        MIN_FREE_BYTES >> 30
    );
    tempfile::Builder::new().prefix("scoreboard-data-").tempdir_in(parent).with_context(unusable)
}

/// After Ctrl-C it returns the trials that were complete.
fn run_rounds(mut runner: Runner<'_>, turns: &[(&'static Case, Server)], rounds: usize) -> Trials {
    let (mut trials, start) = (Trials::default(), Instant::now());
    for round in 1..=rounds {
        for &(case, server) in turns {
            let outcome = runner.run(case, server);
            if interrupt::check().is_err() {
                return trials;
            }
            let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
            let Measured { values, warnings } = outcome.unwrap_or_default();
            let trial = Trial { case: case.name, server, round, values, warnings, failure };
            print_trial(&trial, start.elapsed().as_secs());
            trials.0.push(trial);
        }
    }
    trials
}

fn print_trial(trial: &Trial, elapsed_s: u64) {
    let values = trial
        .values
        .iter()
        .map(|(metric, &value)| format!("{} {}", metric.label(), rounded(value)));
    let failure = trial.failure.iter().map(|failure| format!("FAILED: {failure}"));
    let text = Vec::from_iter(values.chain(failure)).join(" | ");
    let Trial { case, server, round, .. } = trial;
    println!(
        "{:2}:{:02} round {round} {case:16} {:11} {text}",
        elapsed_s / 60,
        elapsed_s % 60,
        server.name()
    );
    trial.warnings.iter().for_each(|warning| println!("{:14}{}", "", warning.message));
}
