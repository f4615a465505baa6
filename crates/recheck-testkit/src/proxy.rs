//! A loopback TCP proxy that can drop, freeze or redirect connections.

use std::pin::pin;

use anyhow::{Context, Result};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use url::Url;

use crate::allocate_port;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum ProxyMode {
    Forwarding,
    Frozen,
    Dropping,
}

#[derive(Debug, Clone, Copy)]
struct ProxyState {
    mode: ProxyMode,
    /// Incremented by each `drop_connections`. A watch channel keeps only its latest value, so a
    /// connection task could otherwise miss a short `Dropping` period.
    generation: u32,
    target_port: u16,
}

/// Forwards connections to a loopback server. It runs on the runtime that started it.
pub struct Proxy {
    url: String,
    state: watch::Sender<ProxyState>,
    _accept_task: JoinSet<()>,
}

impl Proxy {
    /// Starts a proxy for the loopback server at the port of `target_url`.
    pub async fn start(target_url: &str) -> Result<Self> {
        let port = allocate_port();
        let mut url: Url = target_url.parse()?;
        url.set_port(Some(port)).ok().context("the proxy's target URL has no host")?;
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        let (state, state_receiver) = watch::channel(ProxyState {
            mode: ProxyMode::Forwarding,
            generation: 0,
            target_port: parse_port(target_url)?,
        });
        let mut accept_task = JoinSet::new();
        accept_task.spawn(accept_connections(listener, state_receiver));
        Ok(Self { url: url.into(), state, _accept_task: accept_task })
    }

    /// Returns the target URL with its port replaced by the proxy's port.
    pub fn get_url(&self) -> &str {
        &self.url
    }

    /// Keeps connections open and accepts new ones, but forwards no bytes.
    pub fn freeze_connections(&self) {
        self.state.send_modify(|state| state.mode = ProxyMode::Frozen);
    }

    /// Closes every connection, and closes each new one immediately.
    pub fn drop_connections(&self) {
        self.state.send_modify(|state| {
            state.mode = ProxyMode::Dropping;
            state.generation += 1;
        });
    }

    /// Resumes forwarding after [`Self::freeze_connections`] or [`Self::drop_connections`].
    pub fn restore_connections(&self) {
        self.state.send_modify(|state| state.mode = ProxyMode::Forwarding);
    }

    /// Simulates a failover: closes every connection, and forwards new ones to `target_url`.
    pub fn fail_over_to(&self, target_url: &str) -> Result<()> {
        self.drop_connections();
        self.redirect_new_connections(target_url)
    }

    /// Simulates a DNS change: keeps existing connections, and forwards new ones to `target_url`.
    pub fn redirect_new_connections(&self, target_url: &str) -> Result<()> {
        let target_port = parse_port(target_url)?;
        self.state.send_modify(|state| {
            state.mode = ProxyMode::Forwarding;
            state.target_port = target_port;
        });
        Ok(())
    }
}

fn parse_port(url: &str) -> Result<u16> {
    url.parse::<Url>()?.port().context("the proxy's target URL has no port")
}

async fn accept_connections(listener: TcpListener, state: watch::Receiver<ProxyState>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(forward_connection(client, state.clone()));
    }
}

async fn forward_connection(
    mut client: TcpStream,
    mut state: watch::Receiver<ProxyState>,
) -> Option<()> {
    let ProxyState { generation, target_port, .. } = *state.borrow();
    let mut server = TcpStream::connect(("127.0.0.1", target_port)).await.ok()?;
    client.set_nodelay(true).ok()?;
    server.set_nodelay(true).ok()?;
    let mut copy_future = pin!(copy_bidirectional(&mut client, &mut server));
    loop {
        let current = *state.borrow_and_update();
        if current.mode == ProxyMode::Dropping || current.generation != generation {
            return None;
        }
        tokio::select! {
            _ = &mut copy_future, if current.mode == ProxyMode::Forwarding => return None,
            changed = state.changed() => changed.ok()?,
        }
    }
}
