//! Names and message ids, validated once when they are parsed.
//!
//! The doc comments of the name types and of [`Pair`] are part of the published OpenAPI document.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::limits;

/// A name or message id that failed validation.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidName(String);

pub(crate) fn validate_name(kind: &str, text: &str) -> Result<(), InvalidName> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
    if (1..=limits::NAME_BYTES).contains(&text.len()) && text.bytes().all(is_allowed) {
        return Ok(());
    }
    let excerpt: String = text.chars().take(60).collect();
    Err(InvalidName(format!(
        "{excerpt:?} is not a valid {kind}: use 1 to {} letters, digits, `_` or `-`",
        limits::NAME_BYTES
    )))
}

fn validate_id(kind: &str, text: &str) -> Result<(), InvalidName> {
    let length = text.len();
    if !(1..=limits::ID_BYTES).contains(&length) {
        let limit = limits::ID_BYTES;
        Err(InvalidName(format!("a {kind} must have 1 to {limit} bytes, but has {length}")))
    } else if text.contains('\0') {
        Err(InvalidName(format!("a {kind} cannot contain NUL")))
    } else {
        Ok(())
    }
}

macro_rules! define_validated_string {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $validate:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
        #[serde(try_from = "String")]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String))]
        pub struct $name(Arc<str>);

        impl $name {
            /// Returns the value as a string slice.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                $validate($kind, text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

define_validated_string!(
    /// One kind of message from one producer.
    Topic,
    "topic name",
    validate_name
);
define_validated_string!(
    /// The name of a service that processes messages.
    ConsumerName,
    "consumer name",
    validate_name
);
define_validated_string!(
    /// The name of a service that commits messages.
    ProducerName,
    "producer name",
    validate_name
);
define_validated_string!(
    /// A message's id, unique within its topic for all time.
    MessageId,
    "message id",
    validate_id
);

/// A topic and one consumer of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema, utoipa::IntoParams))]
pub struct Pair {
    /// What is sent.
    pub topic: Topic,
    /// Who processes it.
    pub consumer: ConsumerName,
}

impl Pair {
    /// Validates the `topic` and `consumer` names.
    pub fn parse(topic: &str, consumer: &str) -> Result<Self, InvalidName> {
        Ok(Self { topic: topic.parse()?, consumer: consumer.parse()? })
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.consumer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn id_is_limited_in_bytes_not_characters() {
        assert!("x".repeat(255).parse::<MessageId>().is_ok());
        let error = "é".repeat(128).parse::<MessageId>().unwrap_err();
        assert_eq!(error.to_string(), "a message id must have 1 to 255 bytes, but has 256");
        assert!("".parse::<MessageId>().is_err());
        assert!("a\0b".parse::<MessageId>().is_err());
    }

    #[test]
    fn name_cannot_contain_the_queue_name_separator() {
        assert!("orders.eu".parse::<Topic>().is_err());
        assert!("orders-eu_2".parse::<Topic>().is_ok());
    }
}
