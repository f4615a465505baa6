//! Secret or host-specific values, as written in the configuration.

use std::{fmt, path::PathBuf};

use serde::Deserialize;

/// A value such as a URL or a token, resolved on demand. Its `Debug` output is redacted.
#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = r#"expected text, { file = "PATH" }, or a list of those"#
)]
#[non_exhaustive]
pub enum Setting {
    /// Text in which each `${NAME}` is replaced with the environment variable `NAME`.
    Text(String),
    /// The content of a file, with leading and trailing whitespace removed.
    File {
        /// The file path, relative to the directory of the configuration file.
        file: PathBuf,
    },
    /// Several values, such as the URLs of cluster nodes, or the new and old token during rotation.
    List(Vec<Setting>),
}

impl From<&str> for Setting {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<String> for Setting {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Setting(..)")
    }
}
