//! The `recheck` binary, built with the tests so that they never run a stale one.

fn main() -> std::process::ExitCode {
    recheck_cli::main()
}
