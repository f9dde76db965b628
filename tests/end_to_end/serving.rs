//! Runs the binary as an HTTP server, and runs Python clients against it.

use std::process::Command;

use crate::process::Process;
use crate::server::Server;
use crate::site::{CORPUS, Site, WithFlags};

pub const TOKEN: &str = "a-token-for-this-test";

pub struct HttpServer {
    pub url: String,
    /// This is the token in the printed link, if the server generated one.
    pub token: Option<String>,
    _process: Process,
}

/// `subcommand` is `serve` or `mcp`.
pub fn listening(subcommand: &str, site: &Site, model: &Server, flags: &[&str]) -> Command {
    site.command(&[subcommand, "--corpus", CORPUS, "--listen", "127.0.0.1:0"]).with_model(model).with(flags)
}

impl HttpServer {
    pub fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        let link = process.wait_for("Serving ");
        let mut parts = link.split("?token=");
        let url = parts.next().unwrap().trim_end_matches('/').into();
        Self { url, token: parts.next().map(String::from), _process: process }
    }
}

/// Runs a script of `tests/` in the site, with the Python that `TEST_PYTHON` names.
pub fn run_python(site: &Site, script: &str, arguments: &[&str]) {
    let mut command = Command::new(std::env::var("TEST_PYTHON").unwrap());
    command.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    assert!(command.current_dir(site.path(".")).env("NO_PROXY", "127.0.0.1").status().unwrap().success());
}
