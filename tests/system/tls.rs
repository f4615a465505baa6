//! TLS on every connection, with a private certificate authority.

use std::{fs, net::TcpStream};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use recheck_testkit::{PostgresServer, RabbitMqServer, TempDirectory, allocate_port};
use recheck_tests::*;

use crate::{BILLING, WORK_QUEUE};

/// A key of a `tls` config table, and the name of the file to set it to.
type TlsFile = (&'static str, &'static str);

const SERVER_IDENTITY: &[TlsFile] = &[("cert", "server.crt"), ("key", "server.key")];
const CLIENT_CA: &[TlsFile] = &[("client_ca", "ca.crt")];
const TRUSTED_CA: &[TlsFile] = &[("ca", "ca.crt")];
const UNTRUSTED_CA: &[TlsFile] = &[("ca", "other-ca.crt")];
const CLIENT_IDENTITY: &[TlsFile] = &[("client_cert", "client.crt"), ("client_key", "client.key")];
const UNTRUSTED_IDENTITY: &[TlsFile] =
    &[("client_cert", "untrusted.crt"), ("client_key", "untrusted.key")];

/// A directory of PEM files. `ca` issues `server` (for 127.0.0.1), `client` and `wrong-host`;
/// `other-ca` issues `untrusted`.
struct Certificates {
    directory: TempDirectory,
}

impl Certificates {
    fn new() -> Self {
        let certificates = Self { directory: TempDirectory::new().unwrap() };
        let ca = certificates.create_authority("ca");
        certificates.issue_certificate(&ca, "server", "127.0.0.1");
        certificates.issue_certificate(&ca, "client", "client.test");
        certificates.issue_certificate(&ca, "wrong-host", "wrong-host.test");
        let other_ca = certificates.create_authority("other-ca");
        certificates.issue_certificate(&other_ca, "untrusted", "127.0.0.1");
        certificates
    }

    fn create_authority(&self, name: &str) -> CertifiedIssuer<'static, KeyPair> {
        let mut params = build_certificate_params(name, "ca.test");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        self.write_pem(&format!("{name}.crt"), &issuer.pem());
        issuer
    }

    fn issue_certificate(&self, issuer: &CertifiedIssuer<KeyPair>, name: &str, host: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = build_certificate_params(name, host).signed_by(&key, issuer).unwrap();
        self.write_pem(&format!("{name}.crt"), &certificate.pem());
        self.write_pem(&format!("{name}.key"), &key.serialize_pem());
    }

    /// Writes CRLF line endings, which every PEM parser in the product must accept.
    fn write_pem(&self, file_name: &str, pem: &str) {
        fs::write(self.get_path(file_name), pem.replace('\n', "\r\n")).unwrap();
    }

    fn read_pem(&self, file_name: &str) -> String {
        fs::read_to_string(self.get_path(file_name)).unwrap()
    }

    fn get_path(&self, file_name: &str) -> String {
        self.directory.join(file_name).display().to_string()
    }

    /// Sets the keys in `file_sets` in the config table `{section}.tls`. Other keys are unchanged.
    fn configure_tls(&self, system: &mut TestSystem, section: &str, file_sets: &[&[TlsFile]]) {
        for (key, file_name) in file_sets.concat() {
            system.merge_config(&format!(
                "{section}.tls.{key}.file = {:?}",
                self.get_path(file_name)
            ));
        }
    }
}

fn build_certificate_params(common_name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// Starts a private broker with an additional listener on `tls_port` that requires mutual TLS.
async fn start_tls_broker(certificates: &Certificates, tls_port: u16) -> RabbitMqServer {
    let config_lines = [
        format!("listeners.ssl.1 = 127.0.0.1:{tls_port}"),
        format!("ssl_options.cacertfile = {}", certificates.get_path("ca.crt")),
        format!("ssl_options.certfile = {}", certificates.get_path("server.crt")),
        format!("ssl_options.keyfile = {}", certificates.get_path("server.key")),
        "ssl_options.verify = verify_peer".to_owned(),
        "ssl_options.fail_if_no_peer_cert = true".to_owned(),
    ];
    RabbitMqServer::start_with_config(&config_lines.join("\n")).await.unwrap()
}

fn is_successful(output: &CommandOutput) -> bool {
    output.exit_code == Some(0)
}

#[tokio::test]
async fn broker_connection_uses_mutual_tls_and_rejects_invalid_certificates() {
    let certificates = Certificates::new();
    let tls_port = allocate_port();
    let rabbitmq = start_tls_broker(&certificates, tls_port).await;
    let postgres = get_shared_servers().await.postgres;
    let mut system = TestSystem::with_servers(&rabbitmq.get_url(), postgres, postgres).await;
    certificates.configure_tls(&mut system, "broker", &[TRUSTED_CA, CLIENT_IDENTITY]);
    let scheme_error = "broker.url: TLS is configured for it, so it must begin with amqps://";
    system.assert_command_fails("setup", 2, scheme_error).await;

    let amqps_url = rabbitmq.get_url().replace("amqp:", "amqps:");
    let (url_without_port, _) = amqps_url.rsplit_once(':').unwrap();
    system.env.insert("AMQP_URL", format!("{url_without_port}:{tls_port}"));
    // RabbitMQ opens its TLS listener after the plaintext one.
    system.wait_for_command("setup", "exit code 0", is_successful).await;
    let _services = system.start_all_services().await;
    system.insert_orders(500).await;
    system.assert_processed_once(BILLING, 500).await;

    certificates.configure_tls(&mut system, "broker", &[UNTRUSTED_IDENTITY]);
    system.assert_command_fails("setup", 1, "broker.url: cannot connect").await;
    certificates.configure_tls(&mut system, "broker", &[UNTRUSTED_CA, CLIENT_IDENTITY]);
    system.assert_command_fails("setup", 1, "invalid peer certificate").await;
}

#[tokio::test]
async fn database_connections_use_tls_and_reject_invalid_certificates() {
    const URL_VARIABLES: [&str; 3] = ["SHOP_DB", "BILLING_DB", "LEDGER_URL"];
    let certificates = Certificates::new();
    let mut postgres = PostgresServer::start().await.unwrap();
    let server_cert = certificates.read_pem("server.crt");
    postgres.require_tls(&server_cert, &certificates.read_pem("server.key")).await.unwrap();
    let amqp_url = get_shared_servers().await.rabbitmq.get_url();
    let mut system = TestSystem::with_servers(&amqp_url, &postgres, &postgres).await;
    system.use_postgres_ledger(&postgres).await;
    let tls_query = format!("?sslmode=verify-full&sslrootcert={}", certificates.get_path("ca.crt"));
    for variable in URL_VARIABLES {
        *system.env.get_mut(variable).unwrap() += &tls_query;
    }
    let _services = system.start_all_services().await;
    system.insert_orders(10).await;
    system.assert_processed_once(BILLING, 10).await;

    for variable in URL_VARIABLES {
        let valid_url = system.env[variable].clone();
        system.env.insert(variable, valid_url.replace("ca.crt", "other-ca.crt"));
        system.assert_command_fails("setup", 1, "invalid peer certificate").await;
        system.env.insert(variable, valid_url);
    }
}

#[tokio::test]
async fn grpc_uses_mutual_tls_and_an_invalid_certificate_counts_as_an_outage() {
    let certificates = Certificates::new();
    let mut system = TestSystem::new().await;
    system.merge_config(
        r#"topics.orders.to.billing = { max_attempts = 1, unanswered_after = "1ms" }"#,
    );
    system.env.insert("SHOP_URL", system.env["SHOP_URL"].replace("http:", "https:"));
    certificates.configure_tls(&mut system, "producers.shop", &[SERVER_IDENTITY, CLIENT_CA]);
    system.run_setup().await;
    let producer = system.prepare_service(PRODUCER).spawn();
    system.insert_orders(5).await;
    system.wait_and_purge_queue(WORK_QUEUE, 5).await;
    let _consumer = system.start_service(CONSUMER).await;
    system
        .run_successful_command(&format!("probe https://127.0.0.1:{}/readyz", producer.port))
        .await;

    for (client_files, expected_finding) in [
        (UNTRUSTED_CA, "invalid peer certificate"),
        (TRUSTED_CA, "a client certificate is required"),
        (UNTRUSTED_IDENTITY, "check that the producer runs there"),
    ] {
        certificates.configure_tls(&mut system, "producers.shop", &[client_files]);
        let callback = system.start_service(CALLBACK).await;
        system.wait_for_stdout("status", expected_finding).await;
        system.wait_for_count(BILLING, Counter::Pending, 5).await;
        assert_eq!(
            system.get_counts(BILLING, [Counter::Redelivered, Counter::Parked]).await,
            [0, 0]
        );
        callback.stop().await;
    }
    certificates.configure_tls(&mut system, "producers.shop", &[TRUSTED_CA, CLIENT_IDENTITY]);
    let _callback = system.start_service(CALLBACK).await;
    system.assert_processed_once(BILLING, 5).await;
}

#[tokio::test]
async fn admin_api_uses_mutual_tls_and_rejects_invalid_certificates() {
    let certificates = Certificates::new();
    let mut system = TestSystem::new().await;
    system.env.insert("CALLBACK_URL", system.env["CALLBACK_URL"].replace("http:", "https:"));
    let valid_files = [SERVER_IDENTITY, CLIENT_CA, TRUSTED_CA, CLIENT_IDENTITY];
    certificates.configure_tls(&mut system, "callback", &valid_files);
    let callback = system.prepare_service(CALLBACK).spawn();
    system.wait_for_command("status", "exit code 0", is_successful).await;
    // A client that never starts its handshake must not block other clients.
    let _idle_connection = TcpStream::connect(("127.0.0.1", callback.port)).unwrap();
    system.run_successful_command("status").await;
    assert_eq!(callback.get_http_status("/healthz").await, None, "plaintext HTTP must fail");

    certificates.configure_tls(&mut system, "callback", &[UNTRUSTED_IDENTITY]);
    system.assert_command_fails("status", 1, "callback.url: cannot reach").await;
    system.remove_config_key("callback.tls.client_cert");
    system.remove_config_key("callback.tls.client_key");
    system.assert_command_fails("status", 1, "a client certificate is required").await;
    certificates.configure_tls(&mut system, "callback", &[UNTRUSTED_CA]);
    system.assert_command_fails("status", 1, "invalid peer certificate").await;

    callback.stop().await;
    certificates.configure_tls(
        &mut system,
        "callback",
        &[TRUSTED_CA, &[("cert", "wrong-host.crt")]],
    );
    let key_error = "callback.tls.key: the private key does not match callback.tls.cert";
    system.assert_command_fails(CALLBACK, 2, key_error).await;
    certificates.configure_tls(&mut system, "callback", &[&[("key", "wrong-host.key")]]);
    let _callback = system.prepare_service(CALLBACK).spawn();
    let has_hostname_error = |output: &CommandOutput| output.stderr.contains("not valid for name");
    system.wait_for_command("status", "a hostname mismatch", has_hostname_error).await;
}
