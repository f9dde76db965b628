//! The processes of a test. Each is killed when it is dropped.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::Value;

use crate::server::Server;
use crate::site::{CORPUS, Site, wait_until};

/// What has come from a stream so far.
pub struct Log(Arc<Mutex<Vec<u8>>>, JoinHandle<()>);

impl Log {
    fn of(mut stream: impl Read + Send + 'static) -> Self {
        let (bytes, mut buffer) = (Arc::<Mutex<Vec<u8>>>::default(), [0; 4096]);
        let kept = bytes.clone();
        let read = move || {
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                kept.lock().unwrap().extend(&buffer[..count]);
            }
        };
        Self(bytes, std::thread::spawn(read))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}

pub struct Process {
    child: Child,
    printed: Log,
    pub said: Log,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self {
            printed: Log::of(child.stdout.take().unwrap()),
            said: Log::of(child.stderr.take().unwrap()),
            child,
        }
    }

    pub fn ready(command: &mut Command) -> Self {
        let process = Self::start(command);
        process.wait_to_say(" is ready");
        process
    }

    pub fn wait_to_say(&self, words: &str) {
        wait_until(|| self.said.1.is_finished() || self.said.text().contains(words));
        assert!(self.said.text().contains(words), "{}", self.said.text());
    }

    pub fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap();
    }

    /// Its exit code, and all that it said.
    pub fn end(&mut self) -> (Option<i32>, String) {
        let code = self.child.wait().unwrap().code();
        wait_until(|| self.said.1.is_finished() && self.printed.1.is_finished());
        (code, self.said.text())
    }

    pub fn json(mut self) -> Value {
        let (code, said) = self.end();
        assert_eq!(code, Some(0), "{said}");
        serde_json::from_str(&self.printed.text()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}

pub struct Nats<'a> {
    site: &'a Site,
    /// The host and the port.
    pub address: String,
    process: Option<Process>,
}

impl<'a> Nats<'a> {
    pub fn start(site: &'a Site, config: &str) -> Self {
        site.write("nats.conf", &format!("jetstream {{ store_dir: nats }}\n{config}"));
        let mut nats = Self { site, address: "127.0.0.1:-1".into(), process: None };
        nats.revive();
        nats
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn revive(&mut self) {
        let (host, port) = self.address.split_once(':').unwrap();
        // Debian puts it where only root's path leads.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nats-server");
        command.env("PATH", path).current_dir(self.site.path("")).args([
            "-c",
            "nats.conf",
            "-a",
            host,
            "-p",
            port,
        ]);
        let process = Process::ready(&mut command);
        let said = process.said.text();
        self.address = said.split("client connections on ").nth(1).unwrap().lines().next().unwrap().into();
        self.process = Some(process);
    }

    pub fn flags(&self) -> [&str; 2] {
        ["--nats", &self.address]
    }

    pub fn worker(&self, server: &Server, flags: &[&str]) -> Command {
        let mut command = self.site.command(&["worker", "--corpus", CORPUS, "--model", "scripted"]);
        command.args(["--base-url", &server.url]).args(self.flags()).args(flags);
        command
    }

    /// A plain client, subscribed to this subject.
    pub fn subscribe(&self, subject: &str) -> (TcpStream, Log) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1\r\nPING\r\n").unwrap();
        let log = Log::of(stream.try_clone().unwrap());
        wait_until(|| log.text().contains("PONG"));
        (stream, log)
    }

    /// Every message that passes.
    pub fn listen(&self) -> Log {
        self.subscribe(">").1
    }
}
