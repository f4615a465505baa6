//! The producer's gRPC service, the messages on Recheck's internal queues, and conversions between
//! their fields and the types of `recheck-core`.

mod convert;
mod generated {
    tonic::include_proto!("recheck.v1");
}
mod wire;

pub use convert::{decode_time, encode_reason, encode_time};
pub use generated::*;
pub use wire::{DecodeError, WireMessage};

/// The encoded descriptors of the `.proto` files, for gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recheck.bin"));
