//! Error classification, and formatting of errors for storage and logs.

use std::{error::Error, iter};

use crate::limits;

/// A type-erased error that can be sent between threads.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// The driver-independent class of an error, from which a retry loop derives its policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The server is unreachable, out of resources or read-only, regardless of the operation.
    /// Retry with backoff.
    Unavailable,
    /// The operation conflicted with a concurrent one: a lock timeout, serialization failure or
    /// deadlock. Retry the transaction.
    Contention,
    /// The operation itself was rejected. It fails again until the input, schema or configuration
    /// changes.
    Permanent,
}

/// Truncates `text` to [`limits::ERROR_BYTES`] and replaces NUL, which PostgreSQL rejects in text
/// columns, with U+FFFD.
pub fn sanitize_error_text(text: &str) -> String {
    // The replacement character is longer than NUL, so the result is truncated again.
    truncate_text(&truncate_text(text).replace('\0', "\u{fffd}")).to_owned()
}

fn truncate_text(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::ERROR_BYTES)]
}

/// Formats `error` and its sources on one line, omitting each source whose text is already
/// included.
pub fn format_error_chain(error: &dyn Error) -> String {
    let mut line = error.to_string();
    for source in iter::successors(error.source(), |source| (*source).source()) {
        let source_text = source.to_string();
        if !line.contains(&source_text) {
            line = format!("{line}: {source_text}");
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use std::io;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct WrapperError(&'static str, #[source] io::Error);

    #[test]
    fn error_chain_includes_each_source_once() {
        for message in ["failed to connect", "failed to connect: timeout"] {
            let error = WrapperError(message, io::Error::other("timeout"));
            assert_eq!(format_error_chain(&error), "failed to connect: timeout");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn sanitized_text_is_bounded_and_has_no_nul(
            fragment in "[a\0é😀]{1,9}",
            repeat_count in 0..3000usize,
        ) {
            let sanitized = sanitize_error_text(&fragment.repeat(repeat_count));
            prop_assert!(sanitized.len() <= limits::ERROR_BYTES && !sanitized.contains('\0'));
            prop_assert_eq!(sanitized.is_empty(), repeat_count == 0);
        }
    }
}
