//! The directories that hold records and metadata.

use std::path::{Component, Path, PathBuf};

use crate::broker_keys::{LOG_DIR, LOG_DIRS, METADATA_LOG_DIR};
use crate::error::ConfigError;
use crate::settings::{Setting, Settings};

pub fn log_dirs(
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<Vec<PathBuf>, ConfigError> {
    let plural = settings.get(LOG_DIRS.name);
    if let (Some(winner), Some(singular)) = (plural, settings.get(LOG_DIR.name)) {
        warnings.push(singular.overruled_by(winner));
    }
    let setting = plural.cloned().unwrap_or_else(|| settings.or_default(&LOG_DIR));
    let (mut directories, mut places) = (Vec::new(), Vec::<PathBuf>::new());
    for item in setting.items()? {
        let directory = absolute(&setting, item)?;
        let place = real_place(&directory);
        if let Some(other) = places.iter().position(|other| overlap(other, &place)) {
            return Err(setting.invalid(format!(
                "{:?} and {directory:?} are the same directory, or one is inside the other; list \
                 separate ones",
                directories[other]
            )));
        }
        directories.push(directory);
        places.push(place);
    }
    if directories.is_empty() {
        return Err(setting.invalid("it must name at least one directory"));
    }
    Ok(directories)
}

pub fn metadata_log_dir(
    settings: &Settings,
    log_dirs: &[PathBuf],
) -> Result<Option<PathBuf>, ConfigError> {
    let Some(setting) = settings.non_empty(&METADATA_LOG_DIR) else { return Ok(None) };
    setting.check_literal(&setting.value)?;
    let directory = absolute(setting, &setting.value)?;
    let place = real_place(&directory);
    match log_dirs.iter().find(|log_dir| overlap(&real_place(log_dir), &place)) {
        None => Ok(Some(directory)),
        Some(log_dir) if real_place(log_dir) == place => Ok(Some(log_dir.clone())),
        Some(log_dir) => Err(setting.invalid(format!(
            "it and {log_dir:?} are one inside the other; use one of log.dirs, or a separate directory"
        ))),
    }
}

fn absolute(setting: &Setting, path: &str) -> Result<PathBuf, ConfigError> {
    std::path::absolute(path).map_err(|cause| {
        setting
            .invalid(format!("cannot find the working directory ({cause}); use an absolute path"))
    })
}

/// Resolves links and `..` in an absolute path whose end may not exist yet.
fn real_place(path: &Path) -> PathBuf {
    let mut place = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            place.pop();
        } else {
            place.push(component);
            place = place.canonicalize().unwrap_or(place);
        }
    }
    place
}

fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}
