//! The behaviour of a source and of an inbox that every SQL engine must provide. Each test runs on
//! PostgreSQL, MySQL and MariaDB.

macro_rules! on_each_engine {
    ($($test:ident),* $(,)?) => {
        on_engines!([on_postgres: Postgres, on_mysql: MySql, on_mariadb: MariaDb] $($test),*);
    };
}

mod inbox;
mod source;
mod tables;
