//! Measures Klamm beside Apache Kafka and the machine's floor. `docs/performance.md` has the method.

mod admin;
mod broker;
mod cases;
mod chart;
mod figures;
mod floor;
mod interrupt;
mod jdk;
mod limits;
mod load;
mod machine;
mod output;
mod report;
mod ring_file;
mod rows;
mod scoreboard;
mod spinner;
mod trial;
mod usage;
mod verdict;

use std::process::ExitCode;

use clap::Parser;

/// The same as `klamm`'s, so that the generator and the floor run as they would there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Klamm beside Apache Kafka and the machine's floor. Run it from the repository's root
#[derive(Parser)]
#[command(name = "klamm-scoreboard", args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    options: scoreboard::Options,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the server that only checksums Produce requests, writes them durably and replies
    Floor(floor::Arguments),
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        Some(Command::Floor(arguments)) => floor::serve(arguments),
        None => {
            // For the generator, which runs in this process.
            klamm_runtime::host::avoid_huge_pages();
            scoreboard::run(arguments.options)
        }
    };
    if let Err(error) = &outcome {
        eprintln!("error: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
