use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::TopicDefaults;
use crate::catalog::{CATALOG, Treatment};
use crate::topic_keys::TOPIC_KEYS;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "0", "1", "-", "2147483647", "9223372036854775807", ",", ":", "://", "[", "]", "::1", "@", "=",
    "PLAINTEXT", "true", "compact", "/", ".", " ", "\n", "\0", "é", "\\", "%",
];

fn value() -> impl Strategy<Value = String> {
    prop::collection::vec(select(PIECES), 0..5).prop_map(|pieces| pieces.concat())
}

fn applied_key() -> impl Strategy<Value = &'static str> {
    let applied = CATALOG.iter().filter(|(_, entry)| entry.treatment == Treatment::Applied);
    select(applied.map(|(name, _)| *name).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_loads_or_is_refused_in_one_line_that_names_its_key(
        key in applied_key(),
        value in value(),
    ) {
        if let Err(error) = try_load(&[&format!("{key}={value}")]) {
            let message = error.to_string();
            prop_assert!(message.contains(key) && !message.contains(char::is_control), "{message}");
        }
    }

    #[test]
    fn a_refused_topic_override_changes_nothing(index in 0..TOPIC_KEYS.len(), value in value()) {
        let defaults = TopicDefaults::default();
        let overrides = BTreeMap::from([(TOPIC_KEYS[index].name.to_owned(), value)]);
        let resolved = defaults.resolve(&overrides);
        if defaults.validate(&overrides).is_err() {
            prop_assert_eq!(resolved, defaults.resolve(&BTreeMap::new()));
        }
    }
}
