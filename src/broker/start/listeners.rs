//! Binds the configured listeners.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use klamm_cluster::Endpoint;
use klamm_config::{BrokerConfig, Listener};
use klamm_runtime::host;
use klamm_runtime::net::{ListenOptions, listen};

use super::StartError;

const PORT_PATIENCE: Duration = Duration::from_secs(1);

/// A listener's own address, and the one that clients are told.
#[derive(Clone, Debug)]
pub struct Listening {
    pub address: SocketAddr,
    pub advertised: Endpoint,
}

pub fn bind(
    config: &BrokerConfig,
    listener: &Listener,
) -> Result<(Listening, TcpListener), StartError> {
    let options = ListenOptions {
        backlog: config.socket_listen_backlog,
        send_buffer_bytes: config.socket_send_buffer_bytes,
        receive_buffer_bytes: config.socket_receive_buffer_bytes,
    };
    let socket = bind_when_free(&listener.host, listener.port, options).map_err(|cause| {
        let address = format!("{}:{}", listener.host.escape_debug(), listener.port);
        match cause.kind() {
            io::ErrorKind::AddrInUse => StartError::PortInUse { address },
            _ => StartError::Listen { address, cause },
        }
    })?;
    let address = socket.local_addr()?;
    let advertised = Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone().map_or_else(host::host_name, Ok)?,
        port: listener.advertised_port.unwrap_or(address.port()),
    };
    Ok((Listening { address, advertised }, socket))
}

/// io_uring lets go of a killed broker's listener only a moment after the process has ended.
fn bind_when_free(host: &str, port: u16, options: ListenOptions) -> io::Result<TcpListener> {
    let started = Instant::now();
    loop {
        match bind_host(host, port, options) {
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse
                    && started.elapsed() < PORT_PATIENCE =>
            {
                std::thread::sleep(PORT_PATIENCE / 200);
            }
            result => return result,
        }
    }
}

fn bind_host(host: &str, port: u16, options: ListenOptions) -> io::Result<TcpListener> {
    if host.is_empty() {
        // Every interface means both families, unless the kernel has no IPv6.
        return match listen((Ipv6Addr::UNSPECIFIED, port).into(), options) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                listen((Ipv4Addr::UNSPECIFIED, port).into(), options)
            }
            result => result,
        };
    }
    // Like Java's clients, prefer IPv4 where a name has both.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?, options)
}
