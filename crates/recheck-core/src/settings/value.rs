//! Lazy resolution of secret or host-specific values from environment variables and files.

use std::{env, fmt::Display, fs, io, net::SocketAddr, path::Path, slice, sync::Arc};

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::{ConfigError, config::Setting};

/// An optional, unresolved [`Setting`] with the config key that its errors name.
///
/// Each `resolve_*` call reads the referenced environment variables and files again.
#[derive(Debug, Clone)]
pub struct ConfigValue {
    /// The dotted key, such as `producers.shop.token`.
    pub config_key: String,
    /// The value as written, or `None` if the key is absent.
    pub setting: Option<Setting>,
    /// The directory that a relative file path is resolved against.
    pub base_directory: Arc<Path>,
}

impl ConfigValue {
    /// Creates a value whose errors name `config_key`, which may also be a command-line flag.
    pub fn new(
        config_key: impl Into<String>,
        setting: Option<Setting>,
        base_directory: &Path,
    ) -> Self {
        Self { config_key: config_key.into(), setting, base_directory: base_directory.into() }
    }

    /// Returns whether the configuration contains this key.
    pub fn is_set(&self) -> bool {
        self.setting.is_some()
    }

    /// Creates an error that reports `problem` at this key.
    pub fn to_error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(&self.config_key, problem)
    }

    /// Resolves every entry of the value. The result is never empty.
    pub fn resolve_all(&self) -> Result<Vec<SecretString>, ConfigError> {
        let entries = match &self.setting {
            None => return Err(self.to_error("this key is missing; add it to the configuration")),
            Some(Setting::List(entries)) if !entries.is_empty() => entries.as_slice(),
            Some(entry) => slice::from_ref(entry),
        };
        entries.iter().map(|entry| self.resolve_entry(entry)).collect()
    }

    /// Resolves a value that must have exactly one entry.
    pub fn resolve_one(&self) -> Result<SecretString, ConfigError> {
        <[_; 1]>::try_from(self.resolve_all()?)
            .map(|[value]| value)
            .map_err(|_| self.to_error("this key takes one value, not a list"))
    }

    /// Resolves the value as a socket address.
    pub fn resolve_address(&self) -> Result<SocketAddr, ConfigError> {
        let problem =
            "not a socket address; write an IP address and a port, such as 127.0.0.1:7400";
        self.resolve_one()?.expose_secret().parse().map_err(|_| self.to_error(problem))
    }

    /// Resolves the value as an HTTP or HTTPS URL. The URL may contain a secret, so the error
    /// quotes `example` instead.
    pub fn resolve_http_url(&self, example: &str) -> Result<Url, ConfigError> {
        let url = self.resolve_one()?.expose_secret().parse::<Url>().ok();
        url.filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| self.to_error(format!("not an HTTP URL; write one such as {example}")))
    }

    fn resolve_entry(&self, entry: &Setting) -> Result<SecretString, ConfigError> {
        let text = match entry {
            Setting::Text(text) => {
                expand_variables(text, |name| env::var(name).ok()).map_err(|error| {
                    let is_unset = matches!(error, ExpansionError::UnsetVariable(_));
                    self.to_error(error.to_string()).with_unset(is_unset)
                })?
            }
            Setting::File { file } => self.read_file(file)?,
            Setting::List(_) => {
                return Err(self.to_error("a list must have at least one value and no nested list"));
            }
        };
        match text.trim() {
            "" => Err(self.to_error("the value is empty; set a non-empty value")),
            value => Ok(SecretString::from(value)),
        }
    }

    fn read_file(&self, relative_path: &Path) -> Result<String, ConfigError> {
        let path = self.base_directory.join(relative_path);
        let text = fs::read_to_string(&path).map_err(|error| {
            self.to_error(format!("cannot read {} ({error})", path.display()))
                .with_unset(error.kind() == io::ErrorKind::NotFound)
        })?;
        // Windows editors prepend a byte order mark.
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }
}

/// A table of the configuration, which builds the dotted keys of the values in it.
pub(super) struct ConfigSection {
    /// The table's dotted key with a trailing dot, or empty for the root table.
    key_prefix: String,
    base_directory: Arc<Path>,
}

impl ConfigSection {
    pub(super) fn new_root(base_directory: &Path) -> Self {
        Self { key_prefix: String::new(), base_directory: base_directory.into() }
    }

    pub(super) fn get_subsection(&self, name: impl Display) -> Self {
        Self {
            key_prefix: format!("{}{name}.", self.key_prefix),
            base_directory: self.base_directory.clone(),
        }
    }

    pub(super) fn create_value(&self, field: &str, setting: &Option<Setting>) -> ConfigValue {
        ConfigValue {
            config_key: format!("{}{field}", self.key_prefix),
            setting: setting.clone(),
            base_directory: self.base_directory.clone(),
        }
    }

    pub(super) fn to_field_error(&self, field: &str, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(format!("{}{field}", self.key_prefix), problem)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum ExpansionError {
    #[error("`${{` must be followed by an environment variable name and `}}`")]
    InvalidSyntax,
    #[error("the environment variable {0} is not set; set it for this process")]
    UnsetVariable(String),
}

/// Replaces each `${NAME}` in `text`. A `$` without a brace is literal, because passwords can
/// contain one.
fn expand_variables(
    text: &str,
    get_variable: impl Fn(&str) -> Option<String>,
) -> Result<String, ExpansionError> {
    let mut segments = text.split("${");
    let mut expanded = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let (name, suffix) = segment
            .split_once('}')
            .filter(|(name, _)| is_variable_name(name))
            .ok_or(ExpansionError::InvalidSyntax)?;
        expanded +=
            &get_variable(name).ok_or_else(|| ExpansionError::UnsetVariable(name.to_owned()))?;
        expanded += suffix;
    }
    Ok(expanded)
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braced_variables_are_expanded() {
        let get_variable = |name: &str| (name == "A").then(|| "${B}".to_owned());
        assert_eq!(expand_variables("pa$s-${A}-$A", get_variable).unwrap(), "pa$s-${B}-$A");
        assert_eq!(expand_variables("${A", get_variable), Err(ExpansionError::InvalidSyntax));
    }
}
