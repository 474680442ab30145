//! The values that a key allows, read as Kafka reads them.

pub const INT_MAX: i64 = i32::MAX as i64;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Boolean,
    /// A whole number between the two bounds, inclusive.
    Integer(i64, i64),
    /// The same, but not zero.
    NonZero(i64, i64),
    Decimal,
    /// A decimal from 0 to 1.
    Ratio,
    OneOf(&'static [&'static str]),
    /// A list, which may be empty.
    AnyOf(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    Replicas,
    /// Anything: the code that reads the key checks it.
    Text,
}

impl Kind {
    /// Kafka's 32-bit type, from `min` up.
    pub const fn int(min: i64) -> Self {
        Self::Integer(min, INT_MAX)
    }

    /// Kafka's 64-bit type, from `min` up.
    pub const fn long(min: i64) -> Self {
        Self::Integer(min, i64::MAX)
    }

    pub fn accepts(self, value: &str) -> bool {
        let value = value.trim();
        match self {
            Self::Boolean => ["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)),
            Self::Integer(min, max) => value.parse().is_ok_and(|n| (min..=max).contains(&n)),
            Self::NonZero(min, max) => {
                value.parse().is_ok_and(|n| n != 0 && (min..=max).contains(&n))
            }
            Self::Decimal => value.parse::<f64>().is_ok(),
            Self::Ratio => value.parse().is_ok_and(|n: f64| (0.0..=1.0).contains(&n)),
            Self::OneOf(words) => words.contains(&value),
            Self::AnyOf(words) => list(value).all(|item| words.contains(&item)),
            Self::Replicas => value == "*" || list(value).all(is_replica_or_empty),
            Self::Text => true,
        }
    }

    /// Tells the author of a refused value what to write.
    pub fn expectation(self) -> String {
        let allowed = match self {
            Self::Boolean => "true or false".to_owned(),
            Self::Integer(i64::MIN, i64::MAX) => "a whole number".to_owned(),
            Self::Integer(min, i64::MAX) => format!("a whole number, at least {min}"),
            Self::Integer(min, max) => format!("a whole number from {min} to {max}"),
            Self::NonZero(min, max) => format!("a whole number from {min} to {max}, but not 0"),
            Self::Decimal => "a number such as 0.5".to_owned(),
            Self::Ratio => "a number from 0 to 1, such as 0.5".to_owned(),
            Self::OneOf(words) => format!("exactly one of: {}", words.join(", ")),
            Self::AnyOf(words) => format!("a comma-separated list of: {}", words.join(", ")),
            Self::Replicas => "* or a comma-separated list of partition:broker".to_owned(),
            Self::Text => "text".to_owned(),
        };
        format!("it must be {allowed}")
    }
}

/// The trimmed items of a comma-separated list. An empty value has none.
pub fn list(value: &str) -> impl Iterator<Item = &str> {
    let has_items = !value.trim().is_empty();
    value.split(',').map(str::trim).filter(move |_| has_items)
}

fn is_replica_or_empty(item: &str) -> bool {
    let is_id = |text: &str| text.parse::<u32>().is_ok();
    item.is_empty()
        || item.split_once(':').is_some_and(|(partition, broker)| is_id(partition) && is_id(broker))
}
