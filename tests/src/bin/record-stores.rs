//! The entry point of `make stored`, which records this build's stored data for later releases.

use std::path::PathBuf;

use clap::Parser;
use recheck_tests::{Engine, stored::record_stores};

#[derive(Parser)]
struct Arguments {
    /// Directory to create; it must not exist
    output_directory: PathBuf,
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let Arguments { output_directory } = Arguments::parse();
    std::fs::create_dir(&output_directory)?;
    for engine in Engine::ALL {
        record_stores(engine, &output_directory.join(format!("{engine:?}").to_lowercase())).await;
    }
    Ok(())
}
