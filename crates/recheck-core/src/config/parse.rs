//! Parsing of TOML text into a validated [`Config`].

use std::{fs, io, path::Path, str::FromStr};

use super::{Config, ConfigError};

pub(super) fn load_file(path: &Path) -> Result<Config, ConfigError> {
    let file_name = path.display().to_string();
    let text = fs::read_to_string(path).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "select another file with --config, or write one with `recheck init`",
        };
        ConfigError::new(&file_name, format!("cannot read the file ({error}); {hint}"))
    })?;
    let mut config: Config = text.parse().map_err(|error: ConfigError| {
        ConfigError::new(format!("{file_name}: {}", error.location), error.problem)
    })?;
    config.base_directory = path.parent().map(Path::to_owned).unwrap_or_default();
    Ok(config)
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let document = toml::Deserializer::parse(text)
            .map_err(|error| convert_toml_error(text, "", &error))?;
        let config: Self = serde_path_to_error::deserialize(document)
            .map_err(|error| convert_toml_error(text, &error.path().to_string(), error.inner()))?;
        config.validate()?;
        Ok(config)
    }
}

/// Reports only the line number and `config_key`, because the `Display` output of `error` quotes
/// the source line, which may contain a password.
fn convert_toml_error(text: &str, config_key: &str, error: &toml::de::Error) -> ConfigError {
    let offset = error.span().map_or(0, |span| span.start);
    let line_number = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let location = match config_key {
        "" | "." => format!("line {line_number}"),
        _ => format!("line {line_number}, {config_key}"),
    };
    let message = error.message();
    // Serde's "invalid type" message quotes the value.
    if message.starts_with("invalid type")
        && let Some((_, expected)) = message.rsplit_once(", expected ")
    {
        return ConfigError::new(location, format!("wrong type of value; expected {expected}"));
    }
    ConfigError::new(location, message)
}
