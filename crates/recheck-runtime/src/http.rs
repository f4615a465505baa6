//! The server that provides a service's HTTP and gRPC routes on a single port.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{ConnectInfo, Request, State, connect_info::Connected},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
    serve::{IncomingStream, ListenerExt},
};
use recheck_core::settings::{ConfigValue, TlsSettings};
use tokio::net::TcpListener;

use crate::{
    Health, Phase, ShutdownSignal, StartError, Tasks, prometheus,
    tls::{self, TlsListener},
};

/// The time that in-flight requests have to complete after shutdown is requested.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// The address, TLS settings and routes of a server.
pub struct ServerOptions<'a> {
    /// The listen address.
    pub listen: &'a ConfigValue,
    /// Server-side TLS settings. If `None` or unset, the server uses plaintext.
    pub tls: Option<&'a TlsSettings>,
    /// The state that `/readyz` reports.
    pub health: Health,
    /// The routes in addition to `/healthz`, `/readyz` and `/metrics`.
    pub routes: Router,
}

/// Binds the listen address and spawns a task that serves requests until shutdown.
pub async fn start_server(tasks: &mut Tasks, options: ServerOptions<'_>) -> Result<(), StartError> {
    let ServerOptions { listen, tls, health, mut routes } = options;
    let address = listen.resolve_address()?;
    let tls = tls.filter(|tls| tls.is_set());
    let acceptor = tls.map(tls::create_acceptor).transpose()?;
    // The monitoring routes are merged after this layer, because probes have no certificate.
    if tls.is_some_and(|tls| tls.ca.is_set()) {
        routes = routes.layer(middleware::from_fn(require_client_certificate));
    }
    let routes = routes.merge(create_monitoring_routes(health));
    let listener = TcpListener::bind(address)
        .await
        .map_err(|source| StartError::Listen { config_key: listen.config_key.clone(), source })?;
    tracing::info!(%address, tls = acceptor.is_some(), "listening");
    tasks.spawn(Phase::Intake, |shutdown| async move {
        let signal = shutdown.clone();
        let signal = async move { signal.wait_for_request().await };
        if let Some(acceptor) = acceptor {
            let routes = routes.into_make_service_with_connect_info::<ClientInfo>();
            let server = axum::serve(TlsListener::new(listener, acceptor), routes);
            serve_until_shutdown(server.with_graceful_shutdown(signal), &shutdown).await;
        } else {
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            let server = axum::serve(listener, routes);
            serve_until_shutdown(server.with_graceful_shutdown(signal), &shutdown).await;
        }
    });
    Ok(())
}

async fn serve_until_shutdown(server: impl IntoFuture, shutdown: &ShutdownSignal) {
    let deadline = async {
        shutdown.wait_for_request().await;
        tokio::time::sleep(SHUTDOWN_GRACE_PERIOD).await;
    };
    tokio::select! {
        _ = server => {}
        () = deadline => {}
    }
}

#[derive(Clone)]
struct ClientInfo {
    /// Whether the client presented a certificate. The TLS handshake has already verified it.
    has_certificate: bool,
}

impl Connected<IncomingStream<'_, TlsListener>> for ClientInfo {
    fn connect_info(stream: IncomingStream<'_, TlsListener>) -> Self {
        let (_, connection) = stream.io().get_ref();
        Self { has_certificate: connection.peer_certificates().is_some() }
    }
}

async fn require_client_certificate(
    ConnectInfo(client): ConnectInfo<ClientInfo>,
    request: Request,
    next: Next,
) -> Response {
    const ERROR_MESSAGE: &str = "a client certificate is required";
    if client.has_certificate {
        return next.run(request).await;
    }
    // gRPC clients read the headers (16 is UNAUTHENTICATED), and admin API clients read the body.
    let grpc_headers = [("grpc-status", "16"), ("grpc-message", ERROR_MESSAGE)];
    let body = Json(serde_json::json!({"error": ERROR_MESSAGE}));
    (StatusCode::UNAUTHORIZED, grpc_headers, body).into_response()
}

fn create_monitoring_routes(health: Health) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(report_readiness))
        .route("/metrics", get(async || prometheus::render_metrics()))
        .with_state(health)
}

async fn report_readiness(State(health): State<Health>) -> (StatusCode, String) {
    let unready_tasks = health.list_unready_tasks();
    if unready_tasks.is_empty() {
        (StatusCode::OK, "ready\n".to_owned())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", unready_tasks.join(", ")))
    }
}
