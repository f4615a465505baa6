//! Inserts a message in the application's transaction.

use chrono::{DateTime, Utc};
use recheck_core::{Envelope, Topic};
use sqlx::{PgConnection, types::Json};

pub(crate) async fn insert_message(
    connection: &mut PgConnection,
    topic: &Topic,
    message: &Envelope,
    deliver_at: Option<DateTime<Utc>>,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO recheck_outbox (topic, id, payload, key, headers, expires_at, deliver_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7)",
    )
    .bind(topic.as_str())
    .bind(message.id.as_str())
    .bind(&message.body[..])
    .bind(&message.key)
    .bind((!message.headers.is_empty()).then_some(Json(&message.headers)))
    .bind(message.expires)
    .bind(deliver_at)
    .execute(connection)
    .await
    .map(drop)
}
