//! Checks each setting on its own, and says which ones have no effect.

use std::collections::BTreeMap;

use crate::catalog::{self, Treatment};
use crate::error::ConfigError;
use crate::ignored::Ignored;
use crate::misspelling::{self, MAX_KEY_BYTES};
use crate::settings::{Setting, Settings};

/// A file of another kind has an unknown key on every line, and each costs a search.
const MAX_UNKNOWN_KEYS: usize = 200;

/// Returns the notes.
pub fn review(settings: &Settings, warnings: &mut Vec<String>) -> Result<Vec<String>, ConfigError> {
    let mut notes = Vec::new();
    let mut unknown_keys = 0;
    let mut ignored: BTreeMap<Ignored, Vec<String>> = BTreeMap::new();
    let mut ignore = |reason, name: &str| {
        ignored.entry(reason).or_default().push(name.escape_debug().to_string());
    };
    for name in &settings.jvm_variables {
        ignore(Ignored::Internals, name);
    }
    for setting in settings.iter() {
        let Some(entry) = catalog::find(&setting.key) else {
            unknown_keys += 1;
            if unknown_keys > MAX_UNKNOWN_KEYS {
                return Err(too_many_unknown_keys(setting));
            }
            warnings.push(unknown_key_warning(setting)?);
            continue;
        };
        setting.check(entry.kind)?;
        match entry.treatment {
            Treatment::Applied => {}
            Treatment::Ignored(reason) if !reason.deserves_warning() => {
                ignore(reason, &setting.key)
            }
            _ if entry.is_neutral(&setting.value) => {}
            Treatment::Ignored(reason) => ignore(reason, &setting.key),
            Treatment::RefusedSecurity => {
                return Err(setting.unsupported(
                    "Klamm has no authorization and cannot load Java classes, so any client could \
                     do anything. Remove the key to accept that",
                ));
            }
            Treatment::RefusedFeature => {
                return Err(setting.unsupported(
                    "Klamm runs as one node that keeps all data on its own disks. Remove the key",
                ));
            }
        }
    }
    for (reason, names) in ignored {
        let lines = if reason.deserves_warning() { &mut *warnings } else { &mut notes };
        lines.push(format!("{}: {}", reason.explanation(), names.join(", ")));
    }
    Ok(notes)
}

/// Never shows the value, since the key may be a secret's, misspelt.
fn unknown_key_warning(setting: &Setting) -> Result<String, ConfigError> {
    let Setting { key, origin, .. } = setting;
    match misspelling::meant_key(key) {
        Some(meant) if misspelling::asks_for_security(setting, meant) => {
            let Setting { key, origin, .. } = setting.clone();
            Err(ConfigError::MisspeltSecurityKey { key, origin, meant })
        }
        Some(meant) => {
            Ok(format!("unknown key {key:?} (from {origin}) is ignored; did you mean {meant}?"))
        }
        None if key.contains('.') && key.len() <= MAX_KEY_BYTES => {
            Ok(format!("unknown key {key:?} (from {origin}) is ignored"))
        }
        // A line of a private key that lost its backslash reads as a key without dots.
        None => Ok(format!("{origin} sets no known key and is ignored")),
    }
}

fn too_many_unknown_keys(last: &Setting) -> ConfigError {
    ConfigError::Malformed {
        origin: last.origin.clone(),
        problem: format!(
            "over {MAX_UNKNOWN_KEYS} keys are unknown; is this really a broker's configuration?"
        ),
    }
}
