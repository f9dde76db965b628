//! The command line. It uses nothing but the public library.

mod cli;

fn main() -> std::process::ExitCode {
    corrobora::isolate_parsers();
    cli::main()
}
