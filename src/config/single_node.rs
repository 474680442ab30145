//! Refuses settings that count on other nodes, since Klamm runs as a cluster of one.

use crate::broker_keys::{
    DEFAULT_REPLICATION_FACTOR, OFFSETS_REPLICATION_FACTOR, PROCESS_ROLES,
    QUORUM_BOOTSTRAP_SERVERS, QUORUM_VOTERS, SHARES_MIN_ISR, SHARES_REPLICATION_FACTOR,
    TRANSACTIONS_MIN_ISR, TRANSACTIONS_REPLICATION_FACTOR,
};
use crate::endpoint::{Address, is_loopback};
use crate::error::ConfigError;
use crate::listeners::{Listener, Listeners};
use crate::settings::{Setting, Settings};
use crate::topic_keys::MIN_INSYNC_REPLICAS;

const COUNTS_OF_COPIES: [&str; 7] = [
    DEFAULT_REPLICATION_FACTOR.name,
    MIN_INSYNC_REPLICAS,
    OFFSETS_REPLICATION_FACTOR.name,
    TRANSACTIONS_REPLICATION_FACTOR.name,
    TRANSACTIONS_MIN_ISR.name,
    SHARES_REPLICATION_FACTOR.name,
    SHARES_MIN_ISR.name,
];

pub fn check(settings: &Settings, node_id: i32, listeners: &Listeners) -> Result<(), ConfigError> {
    check_roles(settings)?;
    check_voters(&settings.or_default(&QUORUM_VOTERS), node_id)?;
    check_bootstrap_servers(&settings.or_default(&QUORUM_BOOTSTRAP_SERVERS), listeners)?;
    let mut counts = COUNTS_OF_COPIES.iter().filter_map(|name| settings.get(name));
    match counts.find(|setting| setting.value.parse() != Ok(1)) {
        Some(setting) => Err(setting.unsupported("one node keeps one copy. Set it to 1")),
        None => Ok(()),
    }
}

fn check_roles(settings: &Settings) -> Result<(), ConfigError> {
    let Some(setting) = settings.non_empty(&PROCESS_ROLES) else { return Ok(()) };
    let roles = setting.items()?;
    if roles.contains(&"broker") && roles.contains(&"controller") {
        return Ok(());
    }
    Err(setting.unsupported("Klamm runs as one node with both roles. Set it to broker,controller"))
}

fn check_voters(setting: &Setting, node_id: i32) -> Result<(), ConfigError> {
    let Some(voter) = only_controller(setting)? else { return Ok(()) };
    let voter_id = voter
        .split_once('@')
        .and_then(|(id, address)| Address::parse(address).and(id.parse::<i32>().ok()))
        .ok_or_else(|| setting.invalid("a voter must be id@host:port, such as 1@localhost:9093"))?;
    if voter_id != node_id {
        return Err(setting.unsupported(format!(
            "the voter is node {voter_id} but node.id is {node_id}, and Klamm cannot join another \
             node yet. Make the ids equal, or remove the key"
        )));
    }
    Ok(())
}

fn check_bootstrap_servers(setting: &Setting, listeners: &Listeners) -> Result<(), ConfigError> {
    let Some(server) = only_controller(setting)? else { return Ok(()) };
    let Address { host, port } = Address::parse(server)
        .ok_or_else(|| setting.invalid("a server must be host:port, such as localhost:9093"))?;
    let has_host = |listener: &Listener| {
        let mut hosts = listener.advertised_host.iter().chain([&listener.host]);
        hosts.any(|own| own.eq_ignore_ascii_case(&host))
    };
    let has_port = |own: &Listener| own.port == port || own.advertised_port == Some(port);
    let Listeners { for_clients, for_controllers } = listeners;
    let own_host = is_loopback(&host) || for_clients.iter().chain(for_controllers).any(has_host);
    let own_port = for_controllers.is_empty() || for_controllers.iter().any(has_port);
    if own_host && own_port {
        return Ok(());
    }
    Err(setting.unsupported(
        "that is not this node's controller in listeners or advertised.listeners, and Klamm \
         cannot join another node yet. Remove the key to run alone",
    ))
}

fn only_controller(setting: &Setting) -> Result<Option<&str>, ConfigError> {
    match setting.items()?[..] {
        [] => Ok(None),
        [controller] => Ok(Some(controller)),
        _ => Err(setting.unsupported(
            "Klamm cannot form a cluster of several nodes yet. List only this one, or remove the key",
        )),
    }
}
