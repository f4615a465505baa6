//! The diagnostic queries for MySQL and MariaDB.

use sqlx::MySqlPool;

use super::{LossyText, fetch_rows, schema::fetch_schema_version};
use crate::{Schema, diagnostics::ServerStatus};

const SELECT_STATUS: &str = "
    SELECT concat(if(version() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '),
                  substring_index(version(), '-', 1)),
           utc_timestamp(6),
           @@read_only <> 0,
           @@innodb_flush_log_at_trx_commit IN (0, 2)";
const DURABILITY_FINDING: &str =
    "a crash can undo its commits; set innodb_flush_log_at_trx_commit to 1";

pub(crate) async fn fetch_server_status(
    pool: &MySqlPool,
    schema: &Schema,
) -> sqlx::Result<ServerStatus> {
    let mut connection = pool.acquire().await?;
    let schema_version = fetch_schema_version(&mut connection, schema).await?;
    let mut rows: Vec<(_, _, _, bool)> = fetch_rows(&mut *connection, SELECT_STATUS).await?;
    let (LossyText(server_version), server_time, is_read_only, is_durability_disabled) =
        rows.pop().ok_or(sqlx::Error::RowNotFound)?;
    Ok(ServerStatus {
        schema_version,
        server_version,
        server_time,
        is_read_only,
        durability_finding: is_durability_disabled.then_some(DURABILITY_FINDING),
    })
}
