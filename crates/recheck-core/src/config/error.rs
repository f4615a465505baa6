//! Configuration errors.

/// An invalid configuration, with the location of the problem and how to fix it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{location}: {problem}")]
pub struct ConfigError {
    /// A dotted config key, a file name or line number, or a combination of them.
    pub(super) location: String,
    pub(super) problem: String,
    is_unset: bool,
}

impl ConfigError {
    /// Creates an error at `config_key`, a dotted key such as `topics.orders.table`.
    #[doc(hidden)]
    pub fn new(config_key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { location: config_key.into(), problem: problem.into(), is_unset: false }
    }

    /// Returns whether a referenced environment variable or file does not exist, which is expected
    /// for the secrets of another service.
    #[doc(hidden)]
    pub fn is_unset(&self) -> bool {
        self.is_unset
    }

    pub(crate) fn with_unset(self, is_unset: bool) -> Self {
        Self { is_unset, ..self }
    }
}

/// Formats `names` as the last clause of an error about an unknown name.
pub fn format_configured_names(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() {
        "the configuration has none".to_owned()
    } else {
        format!("the configuration has {}", names.join(", "))
    }
}
