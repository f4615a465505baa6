//! The built-in handlers for a pair's `sql` and `url` settings.

mod sql;
#[cfg(feature = "url")]
mod url;

pub(crate) use self::sql::SqlSink;
#[cfg(feature = "url")]
pub(crate) use self::url::UrlSink;
