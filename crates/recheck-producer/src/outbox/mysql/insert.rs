//! Inserts a message in the application's transaction.

use chrono::{DateTime, Utc};
use recheck_core::{Envelope, Topic};
use sqlx::MySqlConnection;

pub(crate) async fn insert_message(
    connection: &mut MySqlConnection,
    topic: &Topic,
    message: &Envelope,
    deliver_at: Option<DateTime<Utc>>,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO recheck_outbox (topic, id, payload, `key`, headers, expires_at, deliver_at)
         VALUES (?, ?, ?, ?, ?, ?, ?)",
    )
    .bind(topic.as_str())
    .bind(message.id.as_str())
    .bind(&message.body[..])
    .bind(&message.key)
    .bind((!message.headers.is_empty()).then(|| serde_json::json!(message.headers).to_string()))
    .bind(message.expires)
    .bind(deliver_at)
    .execute(connection)
    .await
    .map(drop)
}
