//! Workload files: those built into the binary, the user's own, and OpenMessaging's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::settings::ALTERNATIVES;
use super::{Payload, Workload, openmessaging};
use crate::BenchError;

const MAX_FILE_BYTES: u64 = 1 << 20;

macro_rules! embedded {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../workloads/", $name, ".yaml")))),*] };
}

/// The name and the text of each workload in the binary.
pub const NAMED: &[(&str, &str)] = &embedded![
    "ping",
    "steady",
    "fan-out",
    "small",
    "bulk",
    "keyed",
    "compressed-lz4",
    "compressed-zstd",
    "backlog",
    "many-partitions",
    "many-connections"
];

impl Workload {
    /// One of [`NAMED`], or else the file at that path. `notes` gets what its user should know.
    pub fn load(source: &Path, notes: &mut Vec<String>) -> Result<Self, BenchError> {
        let text = match NAMED.iter().find(|(name, _)| source.as_os_str() == *name) {
            Some((_, text)) => text.to_string(),
            None if !source.exists() => {
                let names: Vec<_> = NAMED.iter().map(|(name, _)| *name).collect();
                let problem =
                    format!("{source:?} is neither a file nor one of {}", names.join(", "));
                return Err(BenchError::Input(format!("the workload {problem}")));
            }
            None => read_text(source)?,
        };
        Self::parse(&text, source, notes)
            .map_err(|problem| BenchError::Input(format!("in {source:?}, {problem}")))
    }

    pub(super) fn parse(text: &str, path: &Path, notes: &mut Vec<String>) -> Result<Self, String> {
        let entries: BTreeMap<String, Option<String>> = serde_saphyr::from_str(text)
            .map_err(|error| format!("each line must be `setting: value`\n{error}"))?;
        if entries.is_empty() {
            return Err("there are no settings".into());
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let mut workload = Self { name, ..Self::default() };
        let directory = path.parent().unwrap_or(path);
        if entries.keys().any(|key| openmessaging::is_telltale(key)) {
            openmessaging::apply(&mut workload, &entries, directory, notes)?;
            return Ok(workload);
        }
        for names in ALTERNATIVES {
            if names.iter().filter(|name| entries.contains_key(**name)).count() > 1 {
                return Err(format!("only one of {} may be set", names.join(", ")));
            }
        }
        for (name, value) in &entries {
            // YAML reads `keys: null` as having no value.
            let value = value.as_deref().or((name == "keys").then_some("none"));
            workload.set(name, value.ok_or_else(|| format!("{name:?} has no value"))?)?;
        }
        if let Payload::Lines(file) | Payload::Whole(file) = &mut workload.payload {
            *file = directory.join(&file);
        }
        Ok(workload)
    }
}

pub fn read_text(path: &Path) -> Result<String, BenchError> {
    let read = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is over 1 MiB; is it really a file of settings?"));
        }
        let text = encoding_rs::UTF_8.decode(&bytes).0.into_owned();
        if text.contains('\0') {
            return Err(io::Error::other("it is not UTF-8 text; save it in that encoding"));
        }
        Ok(text)
    };
    read().map_err(BenchError::file("read", path))
}
