//! Finds the real key that an unknown one was meant to be.

use strsim::damerau_levenshtein;

use crate::broker_keys::{ADVERTISED_LISTENERS, INTER_BROKER_PROTOCOL, LISTENERS, PROTOCOL_MAP};
use crate::catalog::{self, CATALOG, Treatment};
use crate::settings::Setting;
use crate::topic_keys;

/// Longer than any real key. It bounds the work, which grows with the length.
pub const MAX_KEY_BYTES: usize = 160;

pub fn meant_key(unknown: &str) -> Option<&'static str> {
    if unknown.len() > MAX_KEY_BYTES {
        return None;
    }
    let key = unknown.to_lowercase().replace(['_', '-'], ".");
    let broker_form = || Some(topic_keys::find(&key)?.synonyms.first()?.name);
    let without_prefix = || Some(catalog::longest_known_ending(&key)?.0);
    broker_form()
        .or_else(|| security_key_by_words(&key))
        .or_else(|| nearest(&key, CATALOG.keys().copied()))
        .or_else(without_prefix)
}

/// The closest of `names`, unless over a quarter of the key would have to change.
pub fn nearest(key: &str, names: impl Iterator<Item = &'static str>) -> Option<&'static str> {
    let max_edits = key.len().min(MAX_KEY_BYTES).div_ceil(4);
    names
        .filter(|name| name.len().abs_diff(key.len()) <= max_edits)
        .map(|name| (damerau_levenshtein(key, name), name))
        .min()
        .filter(|(edits, _)| *edits <= max_edits)
        .map(|(_, name)| name)
}

/// Catches attempts at security that are too far from the real key to count as typing errors.
fn security_key_by_words(key: &str) -> Option<&'static str> {
    let has = |wanted| key.split('.').any(|word| damerau_levenshtein(word, wanted) <= 2);
    if has("authorizer") {
        Some("authorizer.class.name")
    } else if has("security") && has("protocol") {
        let is_map = key.contains("map") || has("listener");
        Some(if is_map { PROTOCOL_MAP.name } else { INTER_BROKER_PROTOCOL.name })
    } else {
        None
    }
}

/// Whether ignoring the unknown `setting` would drop protection that its author asked for.
pub fn asks_for_security(setting: &Setting, meant: &str) -> bool {
    let chooses_protocols = [LISTENERS, ADVERTISED_LISTENERS, PROTOCOL_MAP, INTER_BROKER_PROTOCOL];
    if chooses_protocols.iter().any(|key| key.name == meant) {
        let value = setting.value.to_uppercase();
        return value.contains("SSL") || value.contains("SASL");
    }
    CATALOG.get(meant).is_some_and(|entry| {
        entry.treatment == Treatment::RefusedSecurity && !entry.is_neutral(&setting.value)
    })
}
