//! Finds the newest JDK, on which Kafka is fastest.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

const INSTALLED: &str = "/usr/lib/jvm";

pub struct Jdk {
    pub bin: PathBuf,
    pub version: String,
}

impl Jdk {
    pub fn newest() -> Result<Self> {
        let installed = fs::read_dir(INSTALLED).into_iter().flatten().flatten();
        let homes =
            installed.map(|entry| entry.path()).chain(env::var_os("JAVA_HOME").map(Into::into));
        let newest = homes.filter_map(|home| Self::at(&home)).max_by_key(Self::version_numbers);
        newest.with_context(|| {
            format!(
                "Kafka needs a JDK, and there is none in JAVA_HOME or {INSTALLED}\n  Install one, \
                 or leave Kafka out with --servers klamm,floor."
            )
        })
    }

    fn at(home: &Path) -> Option<Self> {
        let release = fs::read_to_string(home.join("release")).ok()?;
        let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION="))?;
        let bin = home.join("bin");
        bin.join("java").exists().then(|| Self { bin, version: version.trim_matches('"').into() })
    }

    fn version_numbers(&self) -> Vec<u32> {
        self.version.split(['.', '_', '-']).map_while(|number| number.parse().ok()).collect()
    }
}
