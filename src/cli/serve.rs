//! `klamm serve`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;

use klamm_broker::{Broker, StorageError};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

use super::Outcome;

/// Beyond this many waiting lines, new ones are dropped so that logging never blocks a shard.
const MAX_QUEUED_LOG_LINES: usize = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// A file of Kafka's broker settings. KAFKA_* variables take precedence over it
    #[arg(value_name = "SERVER.PROPERTIES")]
    file: Option<PathBuf>,
    /// A setting that takes precedence over the file and the variables
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
}

pub fn run(arguments: Arguments) -> Outcome {
    let _logger = start_logging(arguments.log_level);
    let loaded =
        klamm_config::load(arguments.file.as_deref(), std::env::vars_os(), &arguments.overrides)?;
    loaded.notes.iter().for_each(|note| tracing::info!("{note}"));
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let (stop, stops) = mpsc::channel();
    let report_failure = stop.clone();
    let broker =
        Broker::start(loaded.config, move |reason| drop(report_failure.send(Err(reason))))?;
    // Until now a signal has ended the process at once, which loses nothing. So does a second one.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    std::thread::spawn(move || {
        for (count, signal) in signals.forever().enumerate() {
            match count {
                0 => drop(stop.send(Ok(()))),
                _ => drop(signal_hook::low_level::emulate_default_handler(signal)),
            }
        }
    });
    // A closed stdout is no reason to stop serving.
    let _ = announce(&broker);

    stops.recv()??;
    match broker.stop() {
        Ok(()) => tracing::info!("stopped cleanly"),
        Err(error @ StorageError::Full { .. }) => {
            tracing::warn!("stopped, and the next start will replay the journal, as {error}");
        }
        Err(error) => return Err(error.into()),
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(level: tracing::Level) -> WorkerGuard {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LOG_LINES)
        .finish(io::stderr());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false);
    let ours_only = Targets::new().with_target("klamm", level).with_default(LevelFilter::ERROR);
    tracing_subscriber::registry().with(lines).with(ours_only).init();
    guard
}

fn announce(broker: &Broker) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    for listener in broker.listening() {
        writeln!(
            stdout,
            "Klamm is listening on {} ({})",
            listener.address, listener.advertised.listener
        )?;
    }
    for directory in broker.directories() {
        writeln!(stdout, "It keeps its data in {}", directory.display())?;
    }
    let cpus: Vec<_> = broker.cpus().iter().map(usize::to_string).collect();
    writeln!(stdout, "Its shards run on CPU {}. Ctrl-C stops it.", cpus.join(", "))
}
