//! The diagnostic queries for PostgreSQL.

use sqlx::PgPool;

use super::schema::fetch_schema_version;
use crate::{Schema, diagnostics::ServerStatus};

const SELECT_STATUS: &str = "
    SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1),
           clock_timestamp(),
           pg_is_in_recovery(),
           'off' IN (current_setting('fsync'), current_setting('synchronous_commit'))";
const DURABILITY_FINDING: &str =
    "a crash can undo its commits; turn fsync and synchronous_commit on";

pub(crate) async fn fetch_server_status(
    pool: &PgPool,
    schema: &Schema,
) -> sqlx::Result<ServerStatus> {
    let mut connection = pool.acquire().await?;
    let schema_version = fetch_schema_version(&mut connection, schema).await?;
    let (server_version, server_time, is_read_only, is_durability_disabled): (_, _, _, bool) =
        sqlx::query_as(SELECT_STATUS).fetch_one(&mut *connection).await?;
    Ok(ServerStatus {
        schema_version,
        server_version,
        server_time,
        is_read_only,
        durability_finding: is_durability_disabled.then_some(DURABILITY_FINDING),
    })
}
