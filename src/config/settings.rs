//! The merged keys and values, each with the place it came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::broker_keys::BrokerKey;
use crate::error::ConfigError;
use crate::kind::{self, Kind};

const MAX_QUOTED_CHARS: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Default,
    File {
        path: PathBuf,
        line: usize,
    },
    Variable(String),
    /// The position among the overrides, counted from 1.
    Override(usize),
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => write!(out, "the defaults"),
            Self::File { path, line } => write!(out, "line {line} of {path:?}"),
            Self::Variable(name) => write!(out, "the variable {}", name.escape_debug()),
            Self::Override(position) => write!(out, "--override number {position}"),
        }
    }
}

/// Has no `Debug`, since the value may be a secret.
#[derive(Clone)]
pub struct Setting {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

impl Setting {
    pub fn invalid(&self, problem: impl Into<String>) -> ConfigError {
        let Self { key, value, origin } = self.clone();
        ConfigError::Invalid { key, value: quote(&value), origin, problem: problem.into() }
    }

    pub fn unsupported(&self, problem: impl Into<String>) -> ConfigError {
        let Self { key, value, origin } = self.clone();
        ConfigError::Unsupported { key, value: quote(&value), origin, problem: problem.into() }
    }

    /// The warning for a setting that loses to another key.
    pub fn overruled_by(&self, winner: &Self) -> String {
        format!(
            "{} (from {}) is ignored, because {} is set (from {})",
            self.key, self.origin, winner.key, winner.origin
        )
    }

    pub fn check(&self, kind: Kind) -> Result<(), ConfigError> {
        if kind.accepts(&self.value) {
            return Ok(());
        }
        self.check_literal(&self.value)?;
        Err(self.invalid(kind.expectation()))
    }

    /// Refuses syntax from shells and other formats, which would become part of a path or a name.
    pub fn check_literal(&self, text: &str) -> Result<(), ConfigError> {
        let problem = if text.starts_with(['"', '\'', '“', '‘']) {
            "quotes count as part of the value; remove them"
        } else if [" #", "\t#", " ;"].iter().any(|comment| text.contains(comment)) {
            "a comment counts as part of the value; put it on a line of its own"
        } else if text.starts_with(['~', '$']) || text.contains("${") {
            "~, $NAME and ${...} are not expanded; write the value out"
        } else if text.contains(char::is_control) {
            "it holds a control character; write a backslash as \\\\"
        } else if text.contains(char::REPLACEMENT_CHARACTER) {
            "it is not valid UTF-8; save it in that encoding"
        } else {
            return Ok(());
        };
        Err(self.invalid(problem))
    }

    /// The items of a comma-separated value.
    pub fn items(&self) -> Result<Vec<&str>, ConfigError> {
        let checked = |item| match item {
            "" => Err(self.invalid(
                "the list has an empty item; remove the extra comma, or end a line that \
                 continues with a backslash and no space after it",
            )),
            _ => self.check_literal(item).map(|()| item),
        };
        kind::list(&self.value).map(checked).collect()
    }

    fn parse<T: FromStr>(&self, kind: Kind) -> Result<T, ConfigError> {
        self.value.to_ascii_lowercase().parse().map_err(|_| self.invalid(kind.expectation()))
    }
}

/// Quotes a user's text for a message, on one line and of bounded length.
///
/// Secrets' own keys are never refused, but a stray backslash can join `key=secret` to the value
/// above it, and an address can hold `user:secret@`. The text is cut before either.
pub fn quote(text: &str) -> String {
    let credentials = text.find("://").filter(|_| text.contains('@'));
    let too_long = text.char_indices().nth(MAX_QUOTED_CHARS).map(|(index, _)| index);
    match [text.find('='), credentials, too_long].into_iter().flatten().min() {
        Some(end) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[derive(Default)]
pub struct Settings {
    by_key: BTreeMap<String, Setting>,
    /// Variables meant for Kafka's start scripts, which are not keys.
    pub jvm_variables: Vec<String>,
}

impl Settings {
    /// Replaces any earlier value of the key.
    pub fn set(&mut self, key: &str, value: &str, origin: Origin) {
        let setting = Setting { key: key.trim().into(), value: value.trim().into(), origin };
        self.by_key.insert(setting.key.clone(), setting);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Setting> {
        self.by_key.values()
    }

    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.by_key.get(name)
    }

    /// For keys where an empty value means the same as none.
    pub fn non_empty(&self, key: &BrokerKey) -> Option<&Setting> {
        self.get(key.name).filter(|setting| !setting.value.is_empty())
    }

    pub fn or_default(&self, key: &BrokerKey) -> Setting {
        self.get(key.name).cloned().unwrap_or_else(|| Setting {
            key: key.name.into(),
            value: key.default.into(),
            origin: Origin::Default,
        })
    }

    /// A number or boolean, or the key's default.
    pub fn value<T: FromStr>(&self, key: &BrokerKey) -> Result<T, ConfigError> {
        self.or_default(key).parse(key.kind)
    }

    /// A number that has no default.
    pub fn optional<T: FromStr>(&self, key: &BrokerKey) -> Result<Option<T>, ConfigError> {
        self.get(key.name).map(|setting| setting.parse(key.kind)).transpose()
    }
}
