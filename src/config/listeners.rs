//! Where the broker listens, and where it tells clients to connect.

use crate::broker_keys::{
    ADVERTISED_HOST, ADVERTISED_LISTENERS, ADVERTISED_PORT, CONTROLLER_LISTENER_NAMES,
    INTER_BROKER_LISTENER, LISTENERS, PORT,
};
use crate::endpoint::{self, Address, Endpoint, is_loopback, is_wildcard};
use crate::error::ConfigError;
use crate::protocols::Protocols;
use crate::settings::{Setting, Settings};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    /// A name or an address, without brackets. Empty means all interfaces.
    pub host: String,
    /// Zero lets the kernel choose.
    pub port: u16,
    /// `None` means the machine's host name, and occurs only for a wildcard `host`.
    pub advertised_host: Option<String>,
    /// `None` means the port that was bound.
    pub advertised_port: Option<u16>,
}

impl Listener {
    fn new(Endpoint { name, address: Address { host, port } }: Endpoint) -> Self {
        let advertised_host = (!is_wildcard(&host)).then(|| host.clone());
        Self { name, host, port, advertised_host, advertised_port: None }
    }

    /// An empty host leaves the listener's own.
    fn advertise_host(&mut self, host: &str, setting: &Setting) -> Result<(), ConfigError> {
        if host.is_empty() {
            return Ok(());
        }
        if is_wildcard(host) {
            return Err(setting.invalid(format!(
                "clients cannot connect to {host}; advertise a name or address that they can reach"
            )));
        }
        self.advertised_host = Some(host.to_owned());
        Ok(())
    }

    fn advertise_port(&mut self, port: u16) {
        self.advertised_port = (port != 0).then_some(port);
    }
}

pub struct Listeners {
    pub for_clients: Vec<Listener>,
    /// One node binds none of these.
    pub for_controllers: Vec<Listener>,
}

impl Listeners {
    pub fn read(settings: &Settings, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        let protocols = Protocols::read(settings)?;
        let controller_names = controller_names(settings, &protocols)?;
        let setting = settings.or_default(&LISTENERS);
        let mut endpoints = Endpoint::parse_list(&setting)?;
        for Endpoint { name, .. } in &endpoints {
            protocols.check(&setting, name, controller_names.contains(name))?;
        }
        check_ports_differ(&setting, &endpoints)?;
        apply_legacy_port(settings, &mut endpoints, warnings)?;

        let mut all: Vec<_> = endpoints.into_iter().map(Listener::new).collect();
        apply_advertised(settings, &protocols, &controller_names, &mut all)?;
        let (for_controllers, mut for_clients): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|listener| controller_names.contains(&listener.name));
        check_inter_broker_listener(settings, &protocols, &for_clients)?;
        let Some(first) = for_clients.first_mut() else {
            return Err(setting.invalid(format!(
                "it needs a listener for clients, one that is not in {}, such as {}",
                CONTROLLER_LISTENER_NAMES.name, LISTENERS.default
            )));
        };
        apply_legacy_advertised(settings, first, warnings)?;
        if settings.get(LISTENERS.name).is_none() {
            warnings.extend(unreachable_default_warning(first));
        }
        Ok(Self { for_clients, for_controllers })
    }
}

fn controller_names(
    settings: &Settings,
    protocols: &Protocols,
) -> Result<Vec<String>, ConfigError> {
    let setting = settings.or_default(&CONTROLLER_LISTENER_NAMES);
    let checked = |item| {
        let name = listener_name(&setting, item)?;
        protocols.check(&setting, &name, true).map(|()| name)
    };
    setting.items()?.into_iter().map(checked).collect()
}

fn listener_name(setting: &Setting, text: &str) -> Result<String, ConfigError> {
    endpoint::parse_listener_name(text)
        .ok_or_else(|| setting.invalid("a listener's name has only letters, digits, -, _ and ."))
}

/// As in Kafka, only an IPv4 and an IPv6 address may share a port.
fn check_ports_differ(setting: &Setting, endpoints: &[Endpoint]) -> Result<(), ConfigError> {
    let clash = |a: &Address, b: &Address| {
        let families_differ = a.ip().zip(b.ip()).is_some_and(|(a, b)| a.is_ipv4() != b.is_ipv4());
        a.port != 0 && a.port == b.port && !families_differ
    };
    for (index, Endpoint { name, address }) in endpoints.iter().enumerate() {
        if let Some(other) = endpoints[..index].iter().find(|e| clash(&e.address, address)) {
            return Err(setting.invalid(format!(
                "{} and {name} both use port {}; give each its own",
                other.name, address.port
            )));
        }
    }
    Ok(())
}

fn apply_legacy_port(
    settings: &Settings,
    endpoints: &mut [Endpoint],
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    match (settings.get(PORT.name), settings.get(LISTENERS.name), endpoints) {
        (Some(port), Some(listeners), _) => warnings.push(port.overruled_by(listeners)),
        (Some(_), None, [default]) => default.address.port = settings.value(&PORT)?,
        _ => {}
    }
    Ok(())
}

fn apply_advertised(
    settings: &Settings,
    protocols: &Protocols,
    controller_names: &[String],
    listeners: &mut [Listener],
) -> Result<(), ConfigError> {
    let setting = settings.or_default(&ADVERTISED_LISTENERS);
    for Endpoint { name, address } in Endpoint::parse_list(&setting)? {
        let is_controller = controller_names.contains(&name);
        protocols.check(&setting, &name, is_controller)?;
        match listeners.iter_mut().find(|listener| listener.name == name) {
            Some(listener) => {
                listener.advertise_host(&address.host, &setting)?;
                listener.advertise_port(address.port);
            }
            None if is_controller => {}
            None => {
                return Err(setting.invalid(format!("{name} is not in listeners; add it there")));
            }
        }
    }
    Ok(())
}

fn apply_legacy_advertised(
    settings: &Settings,
    listener: &mut Listener,
    warnings: &mut Vec<String>,
) -> Result<(), ConfigError> {
    let (host, port) = (settings.non_empty(&ADVERTISED_HOST), settings.get(ADVERTISED_PORT.name));
    if let Some(winner) = settings.non_empty(&ADVERTISED_LISTENERS) {
        warnings.extend(host.into_iter().chain(port).map(|legacy| legacy.overruled_by(winner)));
        return Ok(());
    }
    if let Some(setting) = host {
        setting.check_literal(&setting.value)?;
        let host = endpoint::parse_host(&setting.value)
            .ok_or_else(|| setting.invalid("it must be a host name or an address, with no port"))?;
        listener.advertise_host(&host, setting)?;
    }
    if let Some(port) = settings.optional(&ADVERTISED_PORT)? {
        listener.advertise_port(port);
    }
    Ok(())
}

fn check_inter_broker_listener(
    settings: &Settings,
    protocols: &Protocols,
    for_clients: &[Listener],
) -> Result<(), ConfigError> {
    let Some(setting) = settings.non_empty(&INTER_BROKER_LISTENER) else { return Ok(()) };
    setting.check_literal(&setting.value)?;
    let name = listener_name(setting, &setting.value)?;
    protocols.check(setting, &name, false)?;
    if for_clients.iter().all(|listener| listener.name != name) {
        return Err(setting.invalid("it must name one of listeners, and not a controller's"));
    }
    Ok(())
}

/// Kafka's default is all interfaces, so files written for it often set only the advertised address.
fn unreachable_default_warning(default: &Listener) -> Option<String> {
    let Listener { name, host, port, advertised_host, .. } = default;
    let advertised = advertised_host.as_ref().filter(|advertised| !is_loopback(advertised))?;
    Some(format!(
        "clients are sent to {advertised}, but Klamm listens only on {host}; set \
         listeners={name}://:{port} to listen on all interfaces"
    ))
}
