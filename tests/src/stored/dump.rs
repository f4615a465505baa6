//! Dumps a whole database as SQL, and restores such a dump.

use std::{fs, path::Path};

use sqlx::{AssertSqlSafe, Executor, MySqlPool, Row};
use tokio::process::Command;

use crate::TestDatabase;

/// Comments, and the lines that only recent versions of `psql` or PostgreSQL accept.
const IGNORED_LINE_PREFIXES: [&str; 3] = ["--", "\\", "SET transaction_timeout"];

const LIST_STORED_PROGRAMS_SQL: &str = "
    SELECT concat('PROCEDURE ', routine_name) FROM information_schema.routines
        WHERE routine_schema = database();
    SELECT concat('TRIGGER ', trigger_name) FROM information_schema.triggers
        WHERE trigger_schema = database()";

pub(super) async fn dump_database(url: &str) -> String {
    if url.starts_with("mysql") {
        return dump_mysql_database(&MySqlPool::connect(url).await.unwrap()).await;
    }
    let dump = run_client(Command::new("pg_dump").args(["--no-owner", "--inserts", url])).await;
    dump.lines()
        .filter(|line| !line.is_empty())
        .filter(|line| !IGNORED_LINE_PREFIXES.iter().any(|prefix| line.starts_with(prefix)))
        .flat_map(|line| [line, "\n"])
        .collect()
}

pub(super) async fn restore_database(url: &str, dump_path: &Path) {
    if url.starts_with("mysql") {
        TestDatabase::from_url(url).execute(&fs::read_to_string(dump_path).unwrap()).await;
    } else {
        let mut command = Command::new("psql");
        run_client(command.args(["--set=ON_ERROR_STOP=1", url, "--file"]).arg(dump_path)).await;
    }
}

/// Runs a PostgreSQL client that must succeed, and returns its standard output.
async fn run_client(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Replaces `mysqldump`, which the server packages do not include.
async fn dump_mysql_database(pool: &MySqlPool) -> String {
    let mut statements = Vec::new();
    for table in fetch_column(pool, "SHOW TABLES", 0).await {
        statements.extend(fetch_column(pool, &format!("SHOW CREATE TABLE {table}"), 1).await);
        let columns = fetch_column(pool, &format!("SHOW COLUMNS FROM {table}"), 0).await;
        let literals: Vec<_> =
            columns.iter().map(|column| format!("CAST(quote(`{column}`) AS BINARY)")).collect();
        let rows_sql = format!("SELECT concat_ws(', ', {}) FROM {table}", literals.join(", "));
        for row in fetch_column(pool, &rows_sql, 0).await {
            statements.push(format!("INSERT INTO {table} VALUES ({row})"));
        }
    }
    for program in fetch_column(pool, LIST_STORED_PROGRAMS_SQL, 0).await {
        let definitions = fetch_column(pool, &format!("SHOW CREATE {program}"), 2).await;
        statements.push(definitions[0].trim_end_matches(';').to_owned());
    }
    statements.join(";\n") + ";\n"
}

/// Returns the column at `column_index` of each row as text, replacing invalid UTF-8.
async fn fetch_column(pool: &MySqlPool, sql: &str, column_index: usize) -> Vec<String> {
    let rows = pool.fetch_all(AssertSqlSafe(sql)).await.unwrap();
    rows.iter()
        .map(|row| String::from_utf8_lossy(row.get_unchecked(column_index)).into_owned())
        .collect()
}
