//! An HTTP client and a mock HTTP server, both for loopback only.

use std::{
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use reqwest::{Client, ClientBuilder};
use tokio::{net::TcpListener, task::JoinSet};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a client builder that ignores the proxy environment variables.
#[expect(deprecated, reason = "the product uses ring, and a process can have only one provider")]
pub fn create_http_client_builder() -> ClientBuilder {
    // reqwest needs a process-wide rustls provider. An error means that one is already installed.
    rustls::crypto::ring::default_provider().install_default().ok();
    Client::builder().no_proxy().timeout(REQUEST_TIMEOUT)
}

/// Returns the process-wide HTTP client.
pub fn get_http_client() -> Client {
    // A pooled connection belongs to the runtime that opened it, and each test has its own runtime,
    // so pooling is disabled.
    static CLIENT: LazyLock<Client> =
        LazyLock::new(|| create_http_client_builder().pool_max_idle_per_host(0).build().unwrap());
    CLIENT.clone()
}

/// A request that a [`MockHttpServer`] received.
#[derive(Debug, Clone)]
pub struct RecordedRequest {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The status code of the server's response.
    pub status: StatusCode,
}

/// An HTTP server that records every request. It stops when dropped.
pub struct MockHttpServer {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    _server_task: JoinSet<()>,
}

impl MockHttpServer {
    /// Starts a server that responds to every request with 200.
    pub async fn start() -> Self {
        Self::start_with_responder(|_, _| StatusCode::OK.into_response()).await
    }

    /// Starts a server that calls `respond` with the previous requests and the current body.
    pub async fn start_with_responder(
        respond: impl Fn(&[RecordedRequest], &Bytes) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<RecordedRequest>>>::default();
        let shared_requests = requests.clone();
        let router = Router::new().fallback(async move |headers: HeaderMap, body: Bytes| {
            let mut requests = shared_requests.lock().unwrap();
            let response = respond(&requests, &body);
            requests.push(RecordedRequest { headers, body, status: response.status() });
            response
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mut server_task = JoinSet::new();
        server_task.spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { url, requests, _server_task: server_task }
    }

    /// Returns the recorded requests, oldest first.
    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }
}
