//! Generates Rust code from the `.proto` files with `protox`, so that builds do not need `protoc`.

use std::{env, error::Error, fs, path::Path};

use prost::Message;

const PROTO_FILES: [&str; 2] = ["recheck/v1/producer.proto", "recheck/v1/queues.proto"];
/// The messages that also have a JSON encoding.
const JSON_MESSAGES: [&str; 4] = ["Ticket", "Report", "Failure", "Held"];
const JSON_ATTRIBUTES: &str =
    "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, deny_unknown_fields)]";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(PROTO_FILES, ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("recheck.bin"), descriptors.encode_to_vec())?;

    let mut builder = tonic_prost_build::configure();
    for name in JSON_MESSAGES {
        builder = builder.message_attribute(format!(".recheck.v1.{name}"), JSON_ATTRIBUTES);
    }
    builder.compile_fds(descriptors)?;
    Ok(())
}
