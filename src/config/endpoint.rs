//! The syntax of `host:port` and `NAME://host:port`.

use std::net::{IpAddr, Ipv6Addr};

use crate::error::ConfigError;
use crate::settings::Setting;

#[derive(Clone)]
pub struct Address {
    /// Without brackets. May be empty.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self { host: parse_host(host)?, port: port.parse().ok()? })
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

#[derive(Clone)]
pub struct Endpoint {
    /// In upper case, as Kafka compares it.
    pub name: String,
    pub address: Address,
}

impl Endpoint {
    pub fn parse_list(setting: &Setting) -> Result<Vec<Self>, ConfigError> {
        let mut endpoints: Vec<Self> = Vec::new();
        for (position, item) in (1..).zip(setting.items()?) {
            let endpoint = Self::parse(item).ok_or_else(|| {
                setting.invalid(format!(
                    "item {position} must be NAME://host:port with a port up to 65535, such as \
                     PLAINTEXT://127.0.0.1:9092 or PLAINTEXT://[::1]:9092"
                ))
            })?;
            if endpoints.iter().any(|earlier| earlier.name == endpoint.name) {
                let name = endpoint.name;
                return Err(setting.invalid(format!("{name} appears twice; names must differ")));
            }
            endpoints.push(endpoint);
        }
        Ok(endpoints)
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, address) = text.split_once("://")?;
        Some(Self { name: parse_listener_name(name)?, address: Address::parse(address)? })
    }
}

pub fn parse_listener_name(text: &str) -> Option<String> {
    (!text.is_empty() && is_name(text)).then(|| text.to_ascii_uppercase())
}

/// A name, an IPv4 address, an IPv6 address with or without brackets and zone, or nothing.
pub fn parse_host(text: &str) -> Option<String> {
    let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let host = bracketed.unwrap_or(text);
    let (ip, zone) = host.split_once('%').unwrap_or((host, ""));
    let is_ipv6 = ip.parse::<Ipv6Addr>().is_ok() && is_name(zone);
    (is_ipv6 || is_name(text)).then(|| host.to_owned())
}

fn is_name(text: &str) -> bool {
    const MAX_NAME_BYTES: usize = 255;
    text.len() <= MAX_NAME_BYTES
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

pub fn is_wildcard(host: &str) -> bool {
    host.is_empty() || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
