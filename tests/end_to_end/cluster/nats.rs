//! A `nats-server` for one test, and its workers.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use crate::process::{Log, Process};
use crate::server::Server;
use crate::site::{CORPUS, Site, WithFlags, wait_until};

impl Process {
    /// Starts a worker or a NATS server, and waits until it is ready.
    pub fn ready(command: &mut Command) -> Self {
        let process = Self::start(command);
        process.wait_for(" is ready");
        process
    }
}

pub struct Nats<'a> {
    site: &'a Site,
    /// The address is `host:port`.
    pub address: String,
    process: Option<Process>,
}

impl<'a> Nats<'a> {
    pub fn start(site: &'a Site, config: &str) -> Self {
        site.write("nats.conf", &format!("jetstream {{ store_dir: nats }}\n{config}"));
        let mut nats = Self { site, address: "127.0.0.1:-1".into(), process: None };
        nats.restart();
        nats
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        // Debian installs it in /usr/sbin, which only root has on its path.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nats-server");
        command.env("PATH", path).current_dir(self.site.path(""));
        let process = Process::ready(command.args(["-c", "nats.conf", "-a", host, "-p", port]));
        self.address = process.wait_for("client connections on ");
        self.process = Some(process);
    }

    pub fn flags(&self) -> [&str; 2] {
        ["--nats", &self.address]
    }

    pub fn worker(&self, server: &Server, flags: &[&str]) -> Command {
        self.site.command(&["worker", "--corpus", CORPUS]).with_model(server).with(&self.flags()).with(flags)
    }

    /// Starts a worker whose calls the model server can tell apart by this API key.
    pub fn start_worker(&self, server: &Server, key: &str, flags: &[&str]) -> Process {
        Process::ready(self.worker(server, flags).env("CORROBORA_API_KEY", key))
    }

    /// Starts `ask`, with enough patience for its workers to come and go.
    pub fn start_coordinator(&self, server: &Server, flags: &[&str]) -> Process {
        Process::start(self.site.ask(server, flags).args(self.flags()).args(["--nats-wait", "2m", "--json"]))
    }

    /// Connects a raw client, and subscribes it to this subject.
    pub fn subscribe(&self, subject: &str) -> (TcpStream, Log) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1\r\nPING\r\n").unwrap();
        let log = Log::new(stream.try_clone().unwrap());
        wait_until(|| log.text().contains("PONG"));
        (stream, log)
    }

    /// Logs every message that passes through the server.
    pub fn listen(&self) -> Log {
        self.subscribe(">").1
    }
}
