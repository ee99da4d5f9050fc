//! Prints `include/sumrdma.h`. Run it from the top of the tree.

use std::error::Error;

/// In the order in which a reader needs them.
const SOURCES: [&str; 6] = [
    "src/capi/types.rs",
    "src/capi/client.rs",
    "src/protocol/server/handler.rs",
    "src/capi/hooks.rs",
    "src/capi/server.rs",
    "src/capi/mod.rs",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut config = cbindgen::Config::from_file("tools/header/cbindgen.toml")?;
    config.header = Some(std::fs::read_to_string("src/capi/preamble.h")?.trim_end().into());
    let builder = cbindgen::Builder::new().with_config(config);
    SOURCES.iter().fold(builder, |builder, source| builder.with_src(source)).generate()?.write(std::io::stdout());
    Ok(())
}
