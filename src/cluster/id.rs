//! Ids as Kafka makes them.

use klamm_config::format_uuid;
use uuid::Uuid;

/// A random id for a topic, a directory or a cluster.
pub fn random_id() -> Uuid {
    loop {
        // Version 4 sets a bit that none of Kafka's reserved ids has.
        let id = Uuid::new_v4();
        // Command-line tools would take a leading dash for an option.
        if !format_uuid(id).starts_with('-') {
            return id;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_never_start_with_a_dash() {
        // One unfiltered id in 64 would.
        assert!((0..2_000).all(|_| !format_uuid(random_id()).starts_with('-')));
    }
}
