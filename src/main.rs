//! The `hostgate` command.

fn main() -> std::process::ExitCode {
    hostgate::cli::main()
}
