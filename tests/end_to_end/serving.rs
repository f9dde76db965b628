//! The binary, as a server that is killed when its test ends.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStderr, Command};

use crate::server::Server;
use crate::site::{CORPUS, Site};

pub const TOKEN: &str = "a-token-for-this-test";

pub struct Serving {
    pub url: String,
    /// The one in its link, if it made its own.
    pub token: Option<String>,
    process: Child,
    _progress: BufReader<ChildStderr>,
}

/// `verb` is `serve` or `mcp`.
pub fn listening(verb: &str, site: &Site, model: &Server, flags: &[&str]) -> Command {
    let mut command = site.command(&[verb, "--corpus", CORPUS, "--model", "scripted"]);
    command.args(["--base-url", &model.url, "--listen", "127.0.0.1:0"]).args(flags);
    command
}

impl Serving {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut progress = BufReader::new(process.stderr.take().unwrap());
        let url =
            (&mut progress).lines().find_map(|line| Some(line.unwrap().strip_prefix("Serving ")?.to_owned()));
        let link = url.unwrap();
        let (url, token) =
            link.split_once("?token=").map_or((&*link, None), |(url, token)| (url, Some(token.into())));
        Self { process, url: url.trim_end_matches('/').into(), token, _progress: progress }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Runs a script of `tests/` in the site, with the Python that `TEST_PYTHON` names.
pub fn client(site: &Site, script: &str, arguments: &[&str]) {
    let mut command = Command::new(std::env::var("TEST_PYTHON").unwrap());
    command.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    assert!(command.current_dir(site.path(".")).env("NO_PROXY", "127.0.0.1").status().unwrap().success());
}
