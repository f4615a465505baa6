//! Allocation of loopback ports.

use std::{
    collections::{BTreeSet, VecDeque},
    net::{TcpListener, UdpSocket},
    ops::Range,
    sync::{Mutex, PoisonError},
};

use tokio::net::TcpStream;

/// Below the ephemeral port range, so no outgoing connection takes a port during a server restart.
const PORT_RANGE: Range<u16> = 12_000..32_000;
/// Bounds the number of file descriptors that reservations use.
const MAX_RESERVATION_COUNT: usize = 200;

struct PortRegistry {
    allocated_ports: BTreeSet<u16>,
    /// UDP sockets bound to the most recently allocated ports. They prevent another process from
    /// allocating a port before its server has bound it for TCP.
    reservations: VecDeque<UdpSocket>,
}

static REGISTRY: Mutex<PortRegistry> =
    Mutex::new(PortRegistry { allocated_ports: BTreeSet::new(), reservations: VecDeque::new() });

/// Returns an unused loopback TCP port. No port is returned twice in one process.
pub fn allocate_port() -> u16 {
    let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    loop {
        let port = rand::random_range(PORT_RANGE);
        if registry.allocated_ports.insert(port)
            && let Ok(reservation) = UdpSocket::bind(("127.0.0.1", port))
            && TcpListener::bind(("127.0.0.1", port)).is_ok()
        {
            registry.reservations.push_front(reservation);
            registry.reservations.truncate(MAX_RESERVATION_COUNT);
            return port;
        }
    }
}

pub(crate) async fn is_port_listening(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).await.is_ok()
}
