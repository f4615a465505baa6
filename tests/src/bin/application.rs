//! A consumer that embeds the library, as a separate process so that tests can crash it:
//! `application CONSUMER TOPIC...`.
//!
//! Its handler records each message as an effect, unless the body contains one of these markers:
//!
//! | Marker | Behaviour |
//! |---|---|
//! | `fail-retryable` | The first attempt returns a retryable failure |
//! | `fail-permanent` | The first attempt returns a permanent failure, which parks the message |
//! | `poison` | The process aborts |

use recheck::{Binding, Bytes, Config, Effect, Engine, Failure, Handler, Message, Recheck, Tx};
use recheck_tests::{RecordingHandler, TestDatabase};

struct FaultInjectingHandler {
    inner: RecordingHandler,
}

impl<DB: Engine> Handler<Bytes, DB> for FaultInjectingHandler
where
    RecordingHandler: Handler<Bytes, DB>,
{
    async fn handle(&self, tx: &mut Tx<DB>, message: &Message<Bytes>) -> Result<(), Failure> {
        abort_on_poison_message(message);
        if message.attempt() == 1 {
            let body = String::from_utf8_lossy(message);
            if body.contains("fail-retryable") {
                return Err(Failure::retry("injected retryable failure"));
            }
            if body.contains("fail-permanent") {
                return Err(Failure::permanent("injected permanent failure"));
            }
        }
        self.inner.handle(tx, message).await
    }
}

/// The handler for a Redis inbox, where there is no SQL database. It prints each message id.
struct PrintingEffect;

impl Effect<Bytes> for PrintingEffect {
    async fn handle(&self, message: &Message<Bytes>) -> Result<(), Failure> {
        abort_on_poison_message(message);
        println!("handled {}", message.id());
        Ok(())
    }
}

fn abort_on_poison_message(message: &Message<Bytes>) {
    if String::from_utf8_lossy(message).contains("poison") {
        std::process::abort();
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("recheck=info").with_ansi(false).init();
    let config = Config::load("recheck.toml")?;
    let database_url = std::env::var("BILLING_DB")?;
    if database_url.starts_with("redis") {
        let builder = Recheck::without_database(config);
        return run_consumer(builder, |_| Binding::bytes_effect(PrintingEffect)).await;
    }
    match TestDatabase::from_url(&database_url) {
        TestDatabase::Postgres(pool) => {
            run_consumer(Recheck::builder(config, pool), create_sql_binding).await
        }
        TestDatabase::MySql(pool) => {
            run_consumer(Recheck::builder(config, pool), create_sql_binding).await
        }
    }
}

fn create_sql_binding<DB: Engine>(inner: RecordingHandler) -> Binding<DB>
where
    RecordingHandler: Handler<Bytes, DB>,
{
    Binding::bytes(FaultInjectingHandler { inner })
}

/// Binds each topic on the command line, and runs until a background task fails.
async fn run_consumer<DB: Engine>(
    mut builder: recheck::Builder<DB>,
    create_binding: fn(RecordingHandler) -> Binding<DB>,
) -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let consumer = arguments.next().unwrap_or_default();
    for topic in arguments {
        let binding = create_binding(RecordingHandler::new(&topic, &consumer));
        builder = builder.bind(&topic, &consumer, binding);
    }
    Err(builder.start().await?.failed().await.into())
}
