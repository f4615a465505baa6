//! Upper bounds on the input that Recheck accepts.

/// Maximum length of a message id in bytes, which is the capacity of an AMQP `message_id`.
pub const ID_BYTES: usize = 255;
/// Maximum size of a message body in bytes. RabbitMQ 4 rejects messages larger than 16 MiB.
pub const BODY_BYTES: usize = 15 * 1024 * 1024;
/// Maximum total size of a message's headers in bytes. The broker closes the connection if they
/// exceed one AMQP frame.
pub const HEADER_BYTES: usize = 64 * 1024;
/// Length in bytes to which error text is truncated before it is stored.
pub const ERROR_BYTES: usize = 4 * 1024;
/// Maximum length of a topic, producer or consumer name in bytes. Topic names are embedded in SQL
/// identifiers.
pub const NAME_BYTES: usize = 40;
/// Maximum number of ids in one ticket, report, sweep page or redelivery request.
pub const BATCH_IDS: usize = 1000;
/// Maximum number of unconfirmed ids that precede a pair's settled cursor.
pub const EXCEPTIONS: usize = 100_000;
/// Maximum size of a gRPC message in bytes, sufficient for [`EXCEPTIONS`] ids of maximum length.
pub const RPC_BYTES: usize = 32 * 1024 * 1024;
/// Maximum number of messages that a search returns for one business key.
pub const VERSIONS: usize = 100;
