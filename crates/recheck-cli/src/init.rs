//! `recheck init`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use recheck_core::ConfigError;
use serde_json::json;

use crate::output::OutputFormat;

pub(crate) fn write_starter_files(config_path: &Path, format: OutputFormat) -> Result<()> {
    if config_path.exists() {
        let problem = "the file exists; remove it, or pass another path with --config";
        return Err(ConfigError::new(config_path.display().to_string(), problem).into());
    }
    let secrets_directory = config_path.with_file_name("secrets");
    fs::create_dir_all(&secrets_directory)
        .with_context(|| format!("failed to create directory {}", secrets_directory.display()))?;
    create_file_if_missing(&secrets_directory.join(".gitignore"), "*\n", 0o644)?;
    for file_name in ["callback.token", "read.token", "shop.token"] {
        let content = format!("{}\n", generate_token());
        create_file_if_missing(&secrets_directory.join(file_name), &content, 0o600)?;
    }
    create_file_if_missing(config_path, include_str!("starter.toml"), 0o644)?;

    let config = config_path.to_string_lossy();
    let secrets = secrets_directory.to_string_lossy();
    format.print_report(&json!({"config": config, "secrets": secrets}), |_| {
        format!(
            "Wrote {config}, and tokens in {secrets}.\n\
             Configure your tables in that file, set AMQP_URL, SHOP_DB and BILLING_DB, and run:\n\n  \
             recheck setup\n  \
             recheck producer shop & recheck consumer billing & recheck callback &\n  \
             recheck doctor"
        )
    })?;
    Ok(())
}

/// Returns 256 random bits in hexadecimal.
pub(crate) fn generate_token() -> String {
    format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
}

/// An existing file is never overwritten, because it may hold a token that is in use.
fn create_file_if_missing(path: &Path, content: &str, mode: u32) -> Result<()> {
    if path.exists() {
        return Ok(());
    }
    let file = File::options().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(content.as_bytes()))
        .with_context(|| format!("failed to write {}", path.display()))
}
