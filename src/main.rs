//! The command line. It uses only the public library.

mod cli;

fn main() -> std::process::ExitCode {
    corrobora::isolate_parsers();
    cli::main()
}
