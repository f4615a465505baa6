//! A TLS listener for axum.
//!
//! The `tls-listener` crate is not a substitute: it does not limit the number of pending
//! handshakes, and it logs an error for each failed one, including every TCP health probe.

use std::{io, net::SocketAddr, time::Duration};

use axum::serve::Listener;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_HANDSHAKES: usize = 256;

/// Performs handshakes concurrently, so that a stalled client does not block other connections.
pub(crate) struct TlsListener {
    tcp_listener: TcpListener,
    acceptor: TlsAcceptor,
    /// Each task returns `None` if its handshake fails or times out.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl TlsListener {
    pub(crate) fn new(tcp_listener: TcpListener, acceptor: TlsAcceptor) -> Self {
        Self { tcp_listener, acceptor, handshakes: JoinSet::new() }
    }

    fn spawn_handshake(&mut self, stream: TcpStream, peer_address: SocketAddr) {
        stream.set_nodelay(true).ok();
        let handshake = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream));
        self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer_address)) });
    }
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let has_capacity = self.handshakes.len() < MAX_CONCURRENT_HANDSHAKES;
            tokio::select! {
                (stream, peer_address) = Listener::accept(&mut self.tcp_listener), if has_capacity => {
                    self.spawn_handshake(stream, peer_address);
                }
                Some(result) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = result {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp_listener.local_addr()
    }
}
