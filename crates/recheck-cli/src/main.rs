//! The `recheck` binary.

fn main() -> std::process::ExitCode {
    recheck_cli::main()
}
