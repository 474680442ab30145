//! `klamm bench`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::{ProgressBar, ProgressStyle};
use klamm_bench::report::{hdr, html, text};
use klamm_bench::results::{Ending, Kind};
use klamm_bench::workload::{Flags, NAMED, Resolved};
use klamm_bench::{BenchError, Event, LocalBroker, Phase, Results, Setup, compare, units};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Outcome;

const INTERRUPTED: u8 = 130;
/// Apart from 1, so that a script can tell a regression from a file that cannot be judged.
const CANNOT_COMPARE: u8 = 2;
const BAR_STEPS: u64 = 1000;

/// An alias, because clap would take a `Vec` for a flag that repeats.
type Cpus = Vec<usize>;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    workload: Flags,
    #[command(flatten, next_help_heading = "Placement")]
    placement: Placement,
    #[command(flatten, next_help_heading = "Output")]
    outputs: Outputs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare runs with the first one; exits with 1 if any is clearly worse
    Compare {
        /// Files from --json, the baseline first
        #[arg(value_name = "FILE", required = true, num_args = 2..)]
        files: Vec<PathBuf>,
        /// How much worse a figure may be, in percent
        #[arg(long, value_name = "PERCENT", default_value_t = 10)]
        tolerance: u16,
        /// Write a page that overlays the runs
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Print the named workloads
    Workloads,
}

#[derive(clap::Args)]
struct Placement {
    /// The brokers to measure, with commas between them. Without it, a Klamm is started
    #[arg(short, long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// The generator's CPUs, such as 1 or 4-7 [default: the last]
    #[arg(long, value_name = "LIST", value_parser = units::parse_cpus)]
    cpus: Option<Cpus>,
    /// Where to run the broker that is started, or where yours runs [default: the other CPUs]
    #[arg(long, value_name = "LIST", value_parser = units::parse_cpus)]
    broker_cpus: Option<Cpus>,
    /// Where the broker that is started gets its scratch directory
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/tmp",
        conflicts_with = "bootstrap_server"
    )]
    data_dir: PathBuf,
    /// A setting for the broker that is started
    #[arg(long = "override", value_name = "KEY=VALUE", conflicts_with = "bootstrap_server")]
    overrides: Vec<String>,
}

#[derive(clap::Args)]
struct Outputs {
    /// Write every figure and histogram as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write one page of charts that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write HdrHistogram's percentiles: produce latency to FILE, and the others beside it
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
    /// Write HdrHistogram's interval log
    #[arg(long, value_name = "FILE")]
    hlog: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Outcome {
    match &arguments.command {
        Some(Command::Compare { files, tolerance, html }) => {
            compare(files, f64::from(*tolerance) / 100.0, html.as_deref()).or_else(|error| {
                eprintln!("error: {error}");
                Ok(CANNOT_COMPARE.into())
            })
        }
        Some(Command::Workloads) => {
            let files = NAMED
                .iter()
                .map(|(name, text)| format!("{name}\n  {}\n", text.trim().replace('\n', "\n  ")));
            print(&files.collect::<Vec<_>>().join("\n"));
            Ok(ExitCode::SUCCESS)
        }
        None => measure(arguments),
    }
}

fn measure(Arguments { workload, placement, outputs, .. }: Arguments) -> Outcome {
    let Resolved { workload, bootstrap, notes } = workload.resolve()?;
    notes.iter().for_each(|note| eprintln!("note: {note}"));
    outputs.check_writable()?;
    let interrupt = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        // The first signal asks for the results so far, and a second ends the process.
        signal_hook::flag::register_conditional_default(signal, interrupt.clone())?;
        signal_hook::flag::register(signal, interrupt.clone())?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (mut broker, setup) = placement.arrange(bootstrap)?;
    let setup = Setup { interrupt, ..setup };

    let style = ProgressStyle::with_template("{prefix:<12} {bar:24} {wide_msg}")?;
    let bar = ProgressBar::new(BAR_STEPS).with_style(style);
    if let Some(scratch) = setup.data_directory.clone() {
        let bar = bar.clone();
        std::thread::spawn(move || {
            signals.forever().next();
            bar.suspend(|| {
                eprintln!("note: stopping; a second signal leaves {scratch:?} for you to delete")
            });
        });
    }
    let mut broker_health = Ok(());
    let outcome = klamm_bench::run(&workload, &setup, |event| {
        if let Some(broker) = &mut broker {
            broker_health = broker.check();
            setup.interrupt.fetch_or(broker_health.is_err(), Relaxed);
            // Its topics go with its directory.
            if matches!(event, Event::LeftBehind { .. }) {
                return;
            }
        }
        show(&bar, event);
    });
    bar.finish_and_clear();
    if let Ok(results) = &outcome {
        print(&text::report(results));
        outputs.write(results)?;
    }
    broker_health?;
    match outcome {
        Ok(results)
            if !results.is_sound()
                || results.has(Kind::GoalMissed) && !results.ending.is_early() =>
        {
            Ok(ExitCode::FAILURE)
        }
        Ok(results) if results.ending == Ending::Interrupted => Ok(INTERRUPTED.into()),
        Ok(_) => Ok(ExitCode::SUCCESS),
        Err(error @ BenchError::Interrupted) => {
            eprintln!("{error}");
            Ok(INTERRUPTED.into())
        }
        Err(error) => Err(error.into()),
    }
}

impl Placement {
    /// Starts a broker unless a flag or the properties file names one.
    fn arrange(
        self,
        from_file: Option<String>,
    ) -> Result<(Option<LocalBroker>, Setup), Box<dyn std::error::Error>> {
        let allowed = klamm_runtime::host::allowed_cpus()?;
        let apart_from = |taken: &[usize]| {
            let free: Vec<_> = allowed.iter().copied().filter(|cpu| !taken.contains(cpu)).collect();
            if free.is_empty() { allowed.clone() } else { free }
        };
        let last_free = apart_from(self.broker_cpus.as_deref().unwrap_or_default()).pop();
        let cpus = self.cpus.unwrap_or_else(|| last_free.into_iter().collect());
        if let Some(list) = self.bootstrap_server.or(from_file) {
            let addresses = list
                .split(',')
                .map(|address| address.trim().trim_start_matches("PLAINTEXT://").to_owned());
            let setup = Setup::new(addresses.collect(), cpus);
            return Ok((None, Setup { broker_cpus: self.broker_cpus, ..setup }));
        }
        let broker_cpus = self.broker_cpus.unwrap_or_else(|| apart_from(&cpus));
        let broker = LocalBroker::start(
            &std::env::current_exe()?,
            &self.data_dir,
            &broker_cpus,
            &self.overrides,
        )?;
        let setup = broker.setup(cpus);
        Ok((Some(broker), setup))
    }
}

impl Outputs {
    /// Finds a bad path before the run instead of after it, and changes no file.
    fn check_writable(&self) -> Result<(), BenchError> {
        let mut taken = Vec::new();
        for path in [&self.json, &self.html, &self.hgrm, &self.hlog].into_iter().flatten() {
            let is_new = path.symlink_metadata().is_err();
            OpenOptions::new()
                .append(true)
                .create(true)
                .open(path)
                .map_err(BenchError::file("write", path))?;
            // A pipe has no canonical name.
            let file = fs::canonicalize(path).unwrap_or_else(|_| path.clone());
            if is_new {
                fs::remove_file(path).map_err(BenchError::file("remove", path))?;
            }
            if taken.contains(&file) {
                return Err(BenchError::Input(format!(
                    "two outputs would go to {path:?}; give each its own file"
                )));
            }
            taken.push(file);
        }
        Ok(())
    }

    fn write(&self, results: &Results) -> Result<(), BenchError> {
        if let Some(path) = &self.json {
            write(path, results.to_json())?;
        }
        if let Some(path) = &self.html {
            write(path, html::page(results))?;
        }
        if let Some(path) = &self.hlog {
            write(path, hdr::hlog(results).map_err(BenchError::file("write", path))?)?;
        }
        if let Some(path) = &self.hgrm {
            write(path, hdr::hgrm(&results.produce_us))?;
            for (name, _, latency) in results.latencies().filter(|(name, ..)| *name != "produce") {
                write(&path.with_extension(format!("{name}.hgrm")), hdr::hgrm(latency))?;
            }
        }
        Ok(())
    }
}

fn show(bar: &ProgressBar, event: Event<'_>) {
    match event {
        Event::Phase(phase) => {
            bar.reset();
            bar.set_message("");
            bar.set_prefix(match phase {
                Phase::Preparing => "preparing",
                Phase::Filling => "filling",
                Phase::WarmingUp => "warming up",
                Phase::Measuring => "measuring",
                Phase::Checking => "checking",
                Phase::CleaningUp => "cleaning up",
            });
        }
        Event::Progress(progress) => {
            let mut message = format!("{} records/s", units::number(progress.records_per_second));
            if let Some((p50_us, p99_us)) = progress.produce_p50_us.zip(progress.produce_p99_us) {
                message += &format!(
                    ", p50 {}, p99 {}",
                    units::micros(p50_us as f64),
                    units::micros(p99_us as f64)
                );
            }
            if progress.errors > 0 {
                message += &format!(", {} errors", units::count(progress.errors));
            }
            bar.set_position((progress.done * BAR_STEPS as f64) as u64);
            bar.set_message(message);
        }
        Event::Trial(trial) => bar.suspend(|| print(&(text::trial(trial) + "\n"))),
        Event::LeftBehind { topic, cause } => {
            bar.suspend(|| {
                eprintln!("warning: topic {topic:?} is left for you to delete: {cause}")
            });
        }
    }
}

fn compare(files: &[PathBuf], tolerance: f64, page: Option<&Path>) -> Result<ExitCode, BenchError> {
    let all = files.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>, _>>()?;
    let labels: Vec<_> =
        files.iter().map(|path| path.with_extension("").display().to_string()).collect();
    let runs: Vec<_> = labels.iter().map(String::as_str).zip(&all).collect();
    let comparisons: Vec<_> =
        all[1..].iter().map(|run| compare::compare(&all[0], run, tolerance)).collect();
    let tables = runs[1..]
        .iter()
        .zip(&comparisons)
        .map(|(run, comparison)| text::comparison(runs[0], *run, comparison));
    print(&tables.collect::<Vec<_>>().join("\n"));
    if let Some(path) = page {
        write(path, html::comparison_page(&runs, &comparisons))?;
    }
    if let Some((path, _)) =
        files.iter().zip(&all).find(|(_, run)| run.ending == Ending::Interrupted)
    {
        return Err(BenchError::Input(format!(
            "{path:?} is from an interrupted run, which cannot be judged; run it to its end"
        )));
    }
    let has_regressed = comparisons.iter().any(|comparison| comparison.has_regressed);
    Ok(u8::from(has_regressed).into())
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), BenchError> {
    fs::write(path, contents).map_err(BenchError::file("write", path))
}

/// A closed pipe must not keep the files from being written, or the topics from being deleted.
fn print(text: &str) {
    let _ = io::stdout().write_all(text.as_bytes());
}
