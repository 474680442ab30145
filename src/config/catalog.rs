//! Every broker key that Klamm knows, and how it treats each.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::broker_keys::BROKER_KEYS;
use crate::ignored::Ignored;
use crate::kind::Kind;
use crate::topic_keys::TOPIC_KEYS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Applied,
    Ignored(Ignored),
    /// Stops the start unless it is empty or has its default, and so does a misspelling of it.
    RefusedSecurity,
    /// Stops the start unless it is empty or has its default.
    RefusedFeature,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub kind: Kind,
    /// Empty when the key has none of its own.
    pub default: &'static str,
    pub treatment: Treatment,
}

impl Entry {
    /// Whether `value` asks for nothing beyond leaving the key out.
    pub fn is_neutral(&self, value: &str) -> bool {
        value.is_empty() || value.eq_ignore_ascii_case(self.default)
    }
}

/// Families of keys whose endings are free, or too many to list.
const PREFIXES: &[(&str, Ignored)] = &[
    ("zookeeper.", Ignored::Internals),
    ("log4j.", Ignored::Internals),
    ("config.providers.", Ignored::MissingFeature),
    ("rlmm.config.", Ignored::MissingFeature),
    ("rsm.config.", Ignored::MissingFeature),
];

pub static CATALOG: LazyLock<BTreeMap<&'static str, Entry>> = LazyLock::new(|| {
    let applied = BROKER_KEYS.iter().map(|key| {
        (key.name, Entry { kind: key.kind, default: key.default, treatment: Treatment::Applied })
    });
    let topic_defaults = TOPIC_KEYS.iter().flat_map(|key| {
        let treatment = key.ignored.map_or(Treatment::Applied, Treatment::Ignored);
        key.synonyms.iter().map(move |synonym| {
            let (kind, default) =
                synonym.time_unit.map_or((key.kind, key.default), |u| (u.kind, ""));
            (synonym.name, Entry { kind, default, treatment })
        })
    });
    applied.chain(topic_defaults).chain(other_keys()).collect()
});

/// Also finds the members of a family, and `listener.name.<listener>.<key>`.
pub fn find(key: &str) -> Option<Entry> {
    CATALOG.get(key).copied().or_else(|| {
        let treatment = Treatment::Ignored(family_of(key)?);
        Some(Entry { kind: Kind::Text, default: "", treatment })
    })
}

fn family_of(key: &str) -> Option<Ignored> {
    let Some(rest) = key.strip_prefix("listener.name.") else {
        return PREFIXES.iter().find(|(prefix, _)| key.starts_with(prefix)).map(|(_, why)| *why);
    };
    match longest_known_ending(rest)? {
        (_, Entry { treatment: Treatment::Ignored(reason), .. }) => Some(reason),
        ("max.connections", _) => Some(Ignored::AccessLimit),
        _ => None,
    }
}

/// The known key that remains when the fewest leading words are dropped.
pub fn longest_known_ending(key: &str) -> Option<(&'static str, Entry)> {
    let mut endings = key.match_indices('.').map(|(dot, _)| &key[dot + 1..]);
    endings.find_map(|ending| CATALOG.get_key_value(ending)).map(|(name, entry)| (*name, *entry))
}

fn other_keys() -> impl Iterator<Item = (&'static str, Entry)> {
    include_str!("other_keys.txt").split("\n[").skip(1).flat_map(|section| {
        let (title, rows) = section.split_once(']').expect("a section's title is in brackets");
        let treatment = treatment_named(title);
        rows.lines().filter_map(move |row| {
            let mut columns = row.split_whitespace();
            let name = columns.next().filter(|name| *name != "#")?;
            let kind = kind_named(columns.next()?);
            Some((name, Entry { kind, default: columns.next().unwrap_or(""), treatment }))
        })
    })
}

fn treatment_named(title: &str) -> Treatment {
    match title {
        "refused security" => Treatment::RefusedSecurity,
        "refused feature" => Treatment::RefusedFeature,
        "access limit" => Treatment::Ignored(Ignored::AccessLimit),
        "unused security" => Treatment::Ignored(Ignored::UnusedSecurity),
        "bind address" => Treatment::Ignored(Ignored::BindAddress),
        "internals" => Treatment::Ignored(Ignored::Internals),
        "flushing" => Treatment::Ignored(Ignored::Flushing),
        "cleaning" => Treatment::Ignored(Ignored::Cleaning),
        "missing feature" => Treatment::Ignored(Ignored::MissingFeature),
        _ => unreachable!("other_keys.txt has no section {title}"),
    }
}

fn kind_named(name: &str) -> Kind {
    match name {
        "boolean" => Kind::Boolean,
        "short" => Kind::Integer(i16::MIN.into(), i16::MAX.into()),
        "int" => Kind::int(i32::MIN.into()),
        "long" => Kind::long(i64::MIN),
        "double" => Kind::Decimal,
        "string" | "list" | "class" | "password" => Kind::Text,
        _ => unreachable!("other_keys.txt has no type {name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_listed_twice() {
        let synonyms: usize = TOPIC_KEYS.iter().map(|key| key.synonyms.len()).sum();
        assert_eq!(CATALOG.len(), BROKER_KEYS.len() + synonyms + other_keys().count());
    }

    #[test]
    fn every_default_is_an_allowed_value() {
        for (name, entry) in CATALOG.iter() {
            assert!(entry.default.is_empty() || entry.kind.accepts(entry.default), "{name}");
        }
    }

    #[test]
    fn the_reference_names_every_key_that_has_an_effect_or_stops_the_start() {
        let reference = include_str!("../../docs/configuration.md");
        let rows_with = |name: &str| {
            let name = format!("`{name}`");
            reference.lines().filter(move |row| row.contains(&name))
        };
        for (name, entry) in CATALOG.iter() {
            let documented = match entry.treatment {
                Treatment::Ignored(_) => true,
                Treatment::Applied => rows_with(name).any(|row| row.contains(entry.default)),
                _ => rows_with(name).next().is_some(),
            };
            assert!(documented, "{name} or its default is missing");
        }
        for key in TOPIC_KEYS.iter().filter(|key| key.ignored.is_none()) {
            assert!(rows_with(key.name).any(|row| row.contains(key.default)), "{}", key.name);
        }
    }
}
