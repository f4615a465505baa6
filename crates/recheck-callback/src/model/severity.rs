//! Severity levels, which select colours in the dashboard and the terminal.

use std::borrow::Cow;

/// How urgently a state needs attention. Variants are ordered from least to most severe.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The state is healthy.
    Success,
    /// The state is informational and requires no action.
    Info,
    /// The state is degraded and may recover without intervention.
    Warning,
    /// The state requires an operator's action.
    Error,
}

/// A human-readable status with its severity.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StatusText {
    /// The text to display.
    pub text: Cow<'static, str>,
    /// The severity that selects the text's colour.
    pub severity: Severity,
}

impl StatusText {
    pub(super) fn new(text: impl Into<Cow<'static, str>>, severity: Severity) -> Self {
        Self { text: text.into(), severity }
    }
}
