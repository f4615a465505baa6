//! Temporary RabbitMQ, SQL and Redis servers, and fault injection for their connections.
//!
//! Every server listens on loopback only. Its processes and files are removed when its value is
//! dropped or when this process exits, even through `SIGKILL`. The servers' executables must be on
//! `PATH`; `scripts/servers` installs them.
//!
//! A test uses a shared server, such as [`get_shared_postgres`], unless it crashes or reconfigures
//! the server.

mod engine;
mod mysql;
mod names;
mod polling;
mod ports;
mod postgres;
mod process;
mod proxy;
mod rabbitmq;
mod redis;
mod shared;
mod temp_directory;
mod watchdog;

pub use nix::sys::signal::Signal;

pub use crate::{
    engine::{Engine, SqlServer},
    mysql::{MySqlFlavor, MySqlServer},
    names::generate_unique_name,
    polling::wait_until,
    ports::allocate_port,
    postgres::PostgresServer,
    process::Process,
    proxy::Proxy,
    rabbitmq::RabbitMqServer,
    redis::RedisServer,
    shared::{
        create_shared_database, get_shared_mariadb, get_shared_mysql, get_shared_postgres,
        get_shared_rabbitmq, get_shared_redis,
    },
    temp_directory::TempDirectory,
};
