//! The deployment mode of a producer.

/// How a producer discovers new messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProducerMode {
    /// The producer runs in the application, which passes it the ids after each commit.
    Embedded,
    /// The producer runs as its own process, and a relay polls each source.
    Standalone,
}
