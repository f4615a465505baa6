//! Deserializers for durations and column lists.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error as _};

pub(super) const DAY: Duration = Duration::from_hours(24);

/// Queue TTLs and date arithmetic can overflow above this value.
const MAX_DURATION: Duration = Duration::from_hours(3650 * 24);

pub(super) fn deserialize_column_names<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a column name or a list of column names")]
    enum ColumnNames {
        Single(String),
        List(Vec<String>),
    }
    Ok(match ColumnNames::deserialize(deserializer)? {
        ColumnNames::Single(name) => vec![name],
        ColumnNames::List(names) => names,
    })
}

pub(super) fn deserialize_durations<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Duration>, D::Error> {
    #[derive(Deserialize)]
    struct Element(#[serde(deserialize_with = "deserialize_duration")] Duration);
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|Element(duration)| duration).collect())
}

pub(super) fn deserialize_optional_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}

pub(super) fn deserialize_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    const HINT: &str = r#"write a number and a unit in quotes, such as "500ms", "30s" or "7d""#;
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom(format!("not a duration; {HINT}")))?;
    let duration = humantime::parse_duration(&text)
        .map_err(|_| D::Error::custom(format!("{text:?} is not a duration; {HINT}")))?;
    if !(Duration::from_millis(1)..=MAX_DURATION).contains(&duration) {
        return Err(D::Error::custom(format!("{text:?} is out of range; use 1ms to 3650d")));
    }
    Ok(duration)
}
