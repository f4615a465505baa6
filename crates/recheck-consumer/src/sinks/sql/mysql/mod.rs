//! The `sql` sink on MySQL and MariaDB, which have `?` placeholders instead of `$1` and `$2`.

use std::sync::Arc;

use async_trait::async_trait;
use recheck_sql::{AnyTx, mysql::tokenize_sql};
use sqlx::{AssertSqlSafe, Executor, MySqlPool, SqlSafeStr};

use super::{MAX_PARAMETER_COUNT, SinkError, SinkStatement, TOO_MANY_PARAMETERS};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Parameter {
    Id,
    Body,
}

#[derive(Debug)]
struct ConvertedSql {
    text: Arc<str>,
    /// The value of each `?` in `text`.
    parameters: Vec<Parameter>,
}

pub(super) struct MySqlStatement {
    sql: ConvertedSql,
    pool: MySqlPool,
}

impl MySqlStatement {
    pub(super) fn new(sql: &str, pool: &MySqlPool) -> Result<Self, &'static str> {
        Ok(Self { sql: convert_placeholders(sql)?, pool: pool.clone() })
    }
}

#[async_trait]
impl SinkStatement for MySqlStatement {
    async fn execute_for_each(
        &self,
        tx: AnyTx<'_>,
        ids: &[&str],
        bodies: &[&str],
    ) -> Result<(), SinkError> {
        let AnyTx::MySql(tx) = tx else { return Err(SinkError::MismatchedTransaction) };
        for (&id, &body) in ids.iter().zip(bodies) {
            let mut query = sqlx::query(AssertSqlSafe(self.sql.text.clone()));
            for parameter in &self.sql.parameters {
                query = query.bind(match parameter {
                    Parameter::Id => id,
                    Parameter::Body => body,
                });
            }
            query.execute(&mut **tx).await.map_err(SinkError::Database)?;
        }
        Ok(())
    }

    /// `convert_placeholders` has already rejected any parameter other than `$1` and `$2`.
    async fn count_parameters(&self) -> sqlx::Result<usize> {
        self.pool.prepare(AssertSqlSafe(self.sql.text.clone()).into_sql_str()).await?;
        Ok(MAX_PARAMETER_COUNT)
    }

    async fn is_independent_of_message(&self, _: &sqlx::Error) -> bool {
        true
    }
}

/// Replaces `$1` and `$2` with `?`, except in string literals, identifiers and comments.
fn convert_placeholders(sql: &str) -> Result<ConvertedSql, &'static str> {
    let mut text = String::new();
    let mut parameters = Vec::new();
    for token in tokenize_sql(sql) {
        let parameter =
            match token.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok()) {
                Some(1) => Parameter::Id,
                Some(2) => Parameter::Body,
                Some(_) => return Err(TOO_MANY_PARAMETERS),
                None if token == "?" => return Err("the statement uses `?` as a placeholder"),
                None => {
                    text.push_str(token);
                    continue;
                }
            };
        parameters.push(parameter);
        text.push('?');
    }
    Ok(ConvertedSql { text: text.into(), parameters })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_in_literals_identifiers_and_comments_are_not_replaced() {
        let quoted = r#"'$1''?\'$2' "$1é" `$2` a$1 /* ? */ -- $1"#;
        let sql = convert_placeholders(&format!("CALL f($2,$1, {quoted}\n$2)")).unwrap();
        assert_eq!(*sql.text, format!("CALL f(?,?, {quoted}\n?)"));
        assert_eq!(sql.parameters, [Parameter::Body, Parameter::Id, Parameter::Body]);
    }

    #[test]
    fn other_placeholders_are_rejected() {
        assert!(convert_placeholders("DO $3").is_err());
        assert!(convert_placeholders("DO ?").is_err());
    }

    #[test]
    fn unterminated_literal_is_passed_to_the_server() {
        assert!(convert_placeholders("DO 'é\\").is_ok());
    }
}
