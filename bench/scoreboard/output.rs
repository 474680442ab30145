//! Where a run's figures go: the terminal, files under `target`, and the docs.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

use crate::chart;
use crate::figures::Trials;
use crate::machine::Machine;
use crate::report::{hardware, replace_section, score, summary, table};
use crate::rows::Row;

pub const OUTPUT_DIRECTORY: &str = "target/scoreboard";
const PAGE: &str = "docs/performance.md";
const CHART: &str = "performance.svg";

/// The parts of the page that come from separate runs, since they need separate disks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Main,
    SlowDisk,
}

pub fn write(
    rows: &[&Row],
    trials: &Trials,
    machine: &Machine,
    publish: Option<Section>,
) -> Result<()> {
    let rows: Vec<_> = rows.iter().map(|row| score(row, trials)).collect();
    let rounds = trials.0.last().map_or(0, |trial| trial.round);
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let figures = format!("{}\n{}", table(&rows), summary(&rows, trials));
    let chart = chart::svg(&rows);
    println!("\n{figures}");

    let json =
        serde_json::json!({ "time": time, "machine": machine, "rows": rows, "trials": trials });
    let path = Path::new(OUTPUT_DIRECTORY).join(time.replace(':', "")).with_extension("json");
    save(&path, &format!("{json:#}\n"))?;
    save(&path.with_extension("svg"), &chart)?;

    let Some(section) = publish else { return Ok(()) };
    let page = fs::read_to_string(PAGE).with_context(|| format!("cannot read {PAGE}"))?;
    let figures = format!("One run of {rounds} rounds, which ended at {time}.\n\n{figures}");
    if section == Section::Main {
        save(&Path::new(PAGE).with_file_name(CHART), &chart)?;
    }
    save(Path::new(PAGE), &rewrite(&page, section, &figures, &hardware(machine))?)
}

fn rewrite(page: &str, section: Section, figures: &str, hardware: &str) -> Result<String> {
    match section {
        Section::Main => {
            let image = format!("![Klamm's lead over Kafka, for each target]({CHART})");
            let page = replace_section(page, "scoreboard", &format!("{image}\n\n{figures}"))?;
            replace_section(&page, "hardware", hardware)
        }
        Section::SlowDisk => replace_section(page, "slow-disk", &format!("{figures}\n{hardware}")),
    }
}

fn save(path: &Path, content: &str) -> Result<()> {
    fs::write(path, content).with_context(|| format!("cannot write {path:?}"))?;
    println!("Wrote {}", path.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_replaces_the_figures_of_its_own_section_of_the_real_page() {
        let mut page = include_str!("../../docs/performance.md").to_owned();
        let runs = [(Section::Main, "OLD"), (Section::SlowDisk, "SLOW"), (Section::Main, "NEW")];
        for (section, run) in runs {
            page = rewrite(&page, section, &format!("@{run}\n"), &format!("@{run}\n")).unwrap();
        }
        assert_eq!(["@OLD", "@SLOW", "@NEW"].map(|run| page.matches(run).count()), [0, 2, 2]);
    }
}
