//! Converts the application's database type parameter into enum values, so that the producer and
//! the consumer need not be generic.

use sqlx::Database;

use super::Tx;
use crate::Pool;

cfg_select! {
    feature = "postgres" => {
        /// The default type parameter of [`Tx`]: PostgreSQL, or MySQL in a build without the Cargo
        /// feature `postgres`.
        pub type DefaultEngine = sqlx::Postgres;
    }
    _ => {
        /// The default type parameter of [`Tx`]: MySQL, because this build does not enable the
        /// Cargo feature `postgres`.
        pub type DefaultEngine = sqlx::MySql;
    }
}

/// A supported database: `sqlx::Postgres`, or `sqlx::MySql` for MySQL and MariaDB.
pub trait Engine: Database {
    #[doc(hidden)]
    fn wrap_pool(pool: sqlx::Pool<Self>) -> Pool;
    #[doc(hidden)]
    fn wrap_connection(connection: &mut Self::Connection) -> AnyConnection<'_>;
    #[doc(hidden)]
    fn downcast_tx(tx: AnyTx<'_>) -> Option<&mut Tx<Self>>;
}

/// A connection to any supported database.
pub enum AnyConnection<'a> {
    /// A PostgreSQL connection.
    #[cfg(feature = "postgres")]
    Postgres(&'a mut sqlx::PgConnection),
    /// A MySQL or MariaDB connection.
    #[cfg(feature = "mysql")]
    MySql(&'a mut sqlx::MySqlConnection),
}

/// The transaction of an inbox, on any supported database.
pub enum AnyTx<'a> {
    /// A PostgreSQL transaction.
    #[cfg(feature = "postgres")]
    Postgres(&'a mut Tx<sqlx::Postgres>),
    /// A MySQL or MariaDB transaction.
    #[cfg(feature = "mysql")]
    MySql(&'a mut Tx<sqlx::MySql>),
    /// The inbox is not in a SQL database, and has no transaction.
    None,
}

macro_rules! impl_engine {
    ($database:ident) => {
        impl Engine for sqlx::$database {
            fn wrap_pool(pool: sqlx::Pool<Self>) -> Pool {
                Pool::$database(pool)
            }

            fn wrap_connection(connection: &mut Self::Connection) -> AnyConnection<'_> {
                AnyConnection::$database(connection)
            }

            fn downcast_tx(tx: AnyTx<'_>) -> Option<&mut Tx<Self>> {
                if let AnyTx::$database(tx) = tx { Some(tx) } else { None }
            }
        }
    };
}

#[cfg(feature = "postgres")]
impl_engine!(Postgres);
#[cfg(feature = "mysql")]
impl_engine!(MySql);
