//! The workload's part of a command line, for any command that runs one.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::Workload;
use super::settings::{self, ALTERNATIVES, GROUPS};
use crate::BenchError;

#[derive(Clone, Debug, Default)]
pub struct Flags {
    workload: Option<PathBuf>,
    properties: Option<PathBuf>,
    settings: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    pub workload: Workload,
    /// The `bootstrap.servers` of the properties file.
    pub bootstrap: Option<String>,
    /// What the user should know about the files and flags.
    pub notes: Vec<String>,
}

impl Flags {
    /// Flags win over the properties file, which wins over the workload.
    pub fn resolve(&self) -> Result<Resolved, BenchError> {
        let mut notes = Vec::new();
        let mut workload = match &self.workload {
            Some(source) => Workload::load(source, &mut notes)?,
            None if self.settings.is_empty() && self.properties.is_none() => Workload::default(),
            None => Workload { name: "custom".into(), ..Workload::default() },
        };
        let bootstrap = match &self.properties {
            Some(path) => workload.apply_properties(path, &mut notes)?,
            None => None,
        };
        for (name, value) in &self.settings {
            workload
                .set(name, value)
                .map_err(|problem| BenchError::Input(format!("--{problem}")))?;
        }
        workload.check()?;
        let has_duration = workload.length != Workload::default().length
            || self.settings.iter().any(|(name, _)| *name == "duration");
        if workload.backlog_bytes > 0 && has_duration {
            notes.push("duration is ignored: a run with a backlog ends with the drain".into());
        }
        Ok(Resolved { workload, bootstrap, notes })
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let file = |name| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
        let mut command = command
            .arg(file("workload").short('w').value_name("NAME|FILE").help(
                "A named workload (see `klamm bench workloads`), or a YAML file of these settings \
                 or of OpenMessaging's",
            ))
            .arg(
                file("producer.config")
                    .aliases(["producer-config", "command-config"])
                    .value_name("FILE")
                    .help("A producer.properties file"),
            );
        let defaults = Workload::default();
        for (heading, settings) in GROUPS {
            for setting in settings {
                let name = setting.name;
                let default = (setting.show)(&defaults).map(|value| format!(" [default: {value}]"));
                let alternatives = ALTERNATIVES.into_iter().filter(|names| names.contains(&name));
                let argument = Arg::new(name)
                    .long(name)
                    .value_name(setting.value_name)
                    .help(format!("{}{}", setting.help, default.unwrap_or_default()))
                    .help_heading(heading)
                    .allow_negative_numbers(true)
                    .action(if name == "topic-config" { ArgAction::Append } else { ArgAction::Set })
                    .conflicts_with_all(alternatives.flatten().filter(|other| **other != name));
                command = command.arg(argument);
            }
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let settings = settings::all().filter_map(|setting| {
            let values: Vec<_> = matches.get_many::<String>(setting.name)?.cloned().collect();
            Some((setting.name, values.join(" ")))
        });
        Ok(Self {
            workload: matches.get_one("workload").cloned(),
            properties: matches.get_one("producer.config").cloned(),
            settings: settings.collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
