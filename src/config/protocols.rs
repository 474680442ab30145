//! Makes sure that no listener in use asks for TLS or SASL, which Klamm cannot serve.

use std::collections::BTreeMap;

use crate::broker_keys::{INTER_BROKER_PROTOCOL, PROTOCOL_MAP};
use crate::endpoint::parse_listener_name;
use crate::error::ConfigError;
use crate::settings::{Setting, Settings};

const PLAINTEXT: &str = "PLAINTEXT";
const PROTOCOLS: [&str; 4] = [PLAINTEXT, "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// The security protocol of each listener name.
pub struct Protocols(BTreeMap<String, &'static str>);

impl Protocols {
    pub fn read(settings: &Settings) -> Result<Self, ConfigError> {
        let between_brokers = settings.or_default(&INTER_BROKER_PROTOCOL);
        let protocol = protocol_named(&between_brokers.value).ok_or_else(|| {
            between_brokers.invalid(format!("it must be one of: {}", PROTOCOLS.join(", ")))
        })?;
        require_plaintext(&between_brokers, "traffic between brokers", protocol)?;

        let setting = settings.or_default(&PROTOCOL_MAP);
        let mut by_name = BTreeMap::new();
        for item in setting.items()? {
            let (name, protocol) = parse_pair(item).ok_or_else(|| {
                setting.invalid(format!(
                    "each item must be NAME:PROTOCOL, where the protocol is one of: {}",
                    PROTOCOLS.join(", ")
                ))
            })?;
            if by_name.insert(name.clone(), protocol).is_some() {
                return Err(setting.invalid(format!("{name} appears twice; keep one")));
            }
        }
        Ok(Self(by_name))
    }

    /// Checks the listener `name`, which `user` puts to use.
    pub fn check(
        &self,
        user: &Setting,
        name: &str,
        is_controller: bool,
    ) -> Result<(), ConfigError> {
        let implied = (is_controller && self.0.is_empty()).then_some(PLAINTEXT);
        let protocol = self.0.get(name).copied().or(protocol_named(name)).or(implied);
        let protocol = protocol.ok_or_else(|| {
            let map = PROTOCOL_MAP.name;
            user.invalid(format!("{name} has no security protocol; add {name}:PLAINTEXT to {map}"))
        })?;
        require_plaintext(user, &format!("the listener {name}"), protocol)
    }
}

fn parse_pair(item: &str) -> Option<(String, &'static str)> {
    let (name, protocol) = item.split_once(':')?;
    Some((parse_listener_name(name.trim())?, protocol_named(protocol.trim())?))
}

fn protocol_named(name: &str) -> Option<&'static str> {
    PROTOCOLS.into_iter().find(|protocol| protocol.eq_ignore_ascii_case(name))
}

fn require_plaintext(setting: &Setting, subject: &str, protocol: &str) -> Result<(), ConfigError> {
    if protocol == PLAINTEXT {
        return Ok(());
    }
    Err(setting.unsupported(format!(
        "{subject} uses {protocol}, and Klamm has no TLS or SASL yet. Use PLAINTEXT, on a network \
         that you trust"
    )))
}
