//! Collects settings from the file, the environment and the overrides, in rising precedence.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

use crate::broker_keys::CLUSTER_ID;
use crate::error::ConfigError;
use crate::settings::{Origin, Settings};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read(
    file: Option<&Path>,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
    overrides: &[String],
    warnings: &mut Vec<String>,
) -> Result<Settings, ConfigError> {
    let mut settings = Settings::default();
    if let Some(path) = file {
        add_file(&mut settings, path)?;
        if settings.iter().next().is_none() {
            warnings.push(format!("the configuration file {path:?} sets no keys"));
        }
    }
    add_environment(&mut settings, environment);
    add_overrides(&mut settings, overrides)?;
    Ok(settings)
}

fn add_file(settings: &mut Settings, path: &Path) -> Result<(), ConfigError> {
    let bytes =
        read_bounded(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
    // The parser drops a last line that ends in a backslash unless a line break follows.
    let text = UTF_8.decode(&bytes).0 + "\n";
    let origin = |line| Origin::File { path: path.into(), line };
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
        let line = line.map_err(|error| ConfigError::Malformed {
            origin: origin(error.line_number().unwrap_or(1)),
            problem: "\\u must be followed by a character's four hexadecimal digits, even in a \
                      comment; write a backslash as \\\\"
                .into(),
        })?;
        let LineContent::KVPair(key, value) = line.content() else { continue };
        if key.contains('\0') {
            return Err(ConfigError::Malformed {
                origin: origin(line.line_number()),
                problem: "it is not UTF-8 text; save the file in that encoding".into(),
            });
        }
        settings.set(key, value, origin(line.line_number()));
    }
    Ok(())
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is over 1 MiB; is it really a properties file?"));
    }
    Ok(bytes)
}

fn add_environment(
    settings: &mut Settings,
    environment: impl IntoIterator<Item = (OsString, OsString)>,
) {
    // Sorted, so that KAFKA_CLUSTER_ID follows CLUSTER_ID and wins. Bytes that are not UTF-8 become
    // U+FFFD, which is refused in any value that is used.
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    let variables: BTreeMap<_, _> =
        environment.into_iter().map(|(name, value)| (lossy(name), lossy(value))).collect();
    for (name, value) in variables {
        let key = match name.strip_prefix("KAFKA_") {
            None if name == "CLUSTER_ID" && !value.is_empty() => CLUSTER_ID.name.to_owned(),
            None | Some("HOME" | "VERSION") => continue,
            Some(_) if is_service_link(&name, &value) => continue,
            Some(rest) if is_for_the_jvm(rest) => {
                settings.jvm_variables.push(name);
                continue;
            }
            Some(rest) => key_of_variable(rest),
        };
        settings.set(&key, &value, Origin::Variable(name));
    }
}

/// As in Kafka's container image: `_` is a dot, `__` an underscore and `___` a hyphen.
fn key_of_variable(name: &str) -> String {
    name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_")
}

fn is_for_the_jvm(name: &str) -> bool {
    name == "OPTS"
        || name == "DEBUG"
        || name.ends_with("_OPTS")
        || ["JMX_", "LOG4J_", "TOOLS_LOG4J_"].iter().any(|prefix| name.starts_with(prefix))
}

/// Kubernetes sets these in every pod for each service whose name starts with `kafka`.
fn is_service_link(name: &str, value: &str) -> bool {
    let names_a_port = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.split("_PORT_").skip(1).any(names_a_port)
        || (name.ends_with("_PORT") && value.contains("://"))
}

fn add_overrides(settings: &mut Settings, overrides: &[String]) -> Result<(), ConfigError> {
    for (position, text) in (1..).zip(overrides) {
        let origin = Origin::Override(position);
        match text.split_once('=') {
            Some((key, value)) if !key.trim().is_empty() => settings.set(key, value, origin),
            _ => {
                let problem = "write it as key=value, such as log.dirs=/var/lib/klamm".into();
                return Err(ConfigError::Malformed { origin, problem });
            }
        }
    }
    Ok(())
}
