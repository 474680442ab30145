//! Tests of the public interface, by subject.

mod keys;
mod listeners;
mod random;
mod sources;
mod topics;
mod values;

use crate::{BrokerConfig, ConfigError, Loaded, load};

fn try_load(overrides: &[&str]) -> Result<Loaded, ConfigError> {
    load(None, [], &overrides.iter().map(ToString::to_string).collect::<Vec<_>>())
}

fn loaded(overrides: &[&str]) -> Loaded {
    try_load(overrides).unwrap_or_else(|error| panic!("{overrides:?}: {error}"))
}

fn config(overrides: &[&str]) -> BrokerConfig {
    loaded(overrides).config
}

#[track_caller]
fn assert_refused(overrides: &[&str], expected: &str) {
    let message = try_load(overrides).expect_err(&overrides.join(" ")).to_string();
    assert!(message.contains(expected), "{overrides:?}: {message}");
}

#[track_caller]
fn assert_one_line(lines: &[String], expected: &str) {
    assert!(matches!(lines, [line] if line.contains(expected)), "{expected:?} in {lines:?}");
}
