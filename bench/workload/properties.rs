//! A `producer.properties` file, with the Java client's keys or librdkafka's.

use std::path::Path;

use java_properties::PropertiesIter;

use super::Workload;
use super::file::read_text;
use crate::BenchError;

const KEYS: [(&str, &str); 12] = [
    ("acks", "acks"),
    ("request.required.acks", "acks"),
    ("batch.size", "batch-size"),
    ("linger.ms", "linger-ms"),
    ("queue.buffering.max.ms", "linger-ms"),
    ("compression.type", "compression"),
    ("compression.codec", "compression"),
    ("enable.idempotence", "idempotence"),
    ("max.in.flight.requests.per.connection", "max-in-flight"),
    ("max.in.flight", "max-in-flight"),
    ("max.request.size", "max-request-size"),
    ("buffer.memory", "buffer-memory"),
];

impl Workload {
    /// Takes the producer's settings from the file, and returns its `bootstrap.servers`.
    pub fn apply_properties(
        &mut self,
        path: &Path,
        notes: &mut Vec<String>,
    ) -> Result<Option<String>, BenchError> {
        let failed = |problem| BenchError::Input(format!("in {path:?}, {problem}"));
        // The parser drops a last line that ends in a backslash unless a line break follows.
        let text = read_text(path)? + "\n";
        let mut entries = Vec::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| entries.push((key, value)))
            .map_err(|error| failed(error.to_string()))?;
        let mut bootstrap = None;
        let mut unused = Vec::new();
        for (key, value) in &entries {
            let value = value.trim();
            let applied = match (key.as_str(), KEYS.iter().find(|(theirs, _)| theirs == key)) {
                (_, Some((_, ours))) => self.set(ours, value),
                ("delivery.timeout.ms", _) => self.set("timeout", &format!("{value}ms")),
                ("security.protocol", _) if !value.eq_ignore_ascii_case("PLAINTEXT") => {
                    Err("only PLAINTEXT is supported".into())
                }
                ("security.protocol", _) => Ok(()),
                ("bootstrap.servers", _) => {
                    bootstrap = Some(value.to_owned());
                    Ok(())
                }
                _ => {
                    unused.push(key);
                    Ok(())
                }
            };
            applied.map_err(|problem| failed(format!("at {key}, {problem}")))?;
        }
        if entries.is_empty() {
            notes.push(format!("{path:?} sets no keys"));
        }
        if !unused.is_empty() {
            notes.push(format!("these keys of {path:?} have no effect here: {unused:?}"));
        }
        Ok(bootstrap)
    }
}
