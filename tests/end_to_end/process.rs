//! A child process whose output a test can read while it runs.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use serde_json::Value;

use crate::site::wait_until;

/// What a stream has produced so far. A thread reads it in the background.
pub struct Log {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Log {
    pub fn new(mut stream: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let shared = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = stream.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { bytes, reader }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    pub fn is_closed(&self) -> bool {
        self.reader.is_finished()
    }
}

/// The process is killed when this is dropped, so it does not outlive a failed test.
pub struct Process {
    child: Child,
    stdout: Log,
    pub stderr: Log,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        let stdout = Log::new(child.stdout.take().unwrap());
        let stderr = Log::new(child.stderr.take().unwrap());
        Self { child, stdout, stderr }
    }

    /// Waits until standard error has a whole line with this text, and returns the rest of that line.
    pub fn wait_for(&self, text: &str) -> String {
        let rest = || Some(self.stderr.text().split_once(text)?.1.split_once('\n')?.0.to_owned());
        wait_until(|| self.stderr.is_closed() || rest().is_some());
        rest().unwrap_or_else(|| panic!("{text:?} is not in: {}", self.stderr.text()))
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Waits for the process to exit, and returns its exit code and its standard error.
    pub fn wait(&mut self) -> (Option<i32>, String) {
        let code = self.child.wait().unwrap().code();
        wait_until(|| self.stderr.is_closed() && self.stdout.is_closed());
        (code, self.stderr.text())
    }

    pub fn json(mut self) -> Value {
        let (code, stderr) = self.wait();
        assert_eq!(code, Some(0), "{stderr}");
        serde_json::from_str(&self.stdout.text()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}
