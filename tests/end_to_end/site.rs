//! A temporary working folder with a corpus and a data folder, and helpers to run the binary in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use corrobora_agents::testing::{TOPIC_QUESTION, topics};
use corrobora_retrieval::testing::{Answer, Call, Loopback};
use serde_json::{Value, json};

use crate::server::Server;

pub const CORPUS: &str = "topics.jsonl";

/// Returns a new site, and a model server that answers at once.
pub fn site_and_server() -> (Site, Server) {
    (Site::new(), Server::prompt())
}

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write_topics(300);
        site
    }

    /// Replaces the corpus by the first `count` of the [`topics`].
    pub fn write_topics(&self, count: usize) {
        self.write_rows(CORPUS, topics().iter().take(count).map(|document| json!(document)));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        self.write_bytes(name, text.as_bytes());
    }

    /// Writes a JSON Lines file.
    pub fn write_rows(&self, name: &str, rows: impl IntoIterator<Item = Value>) {
        self.write(name, &String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write_bytes(&self, name: &str, bytes: &[u8]) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// Changes a file of bf16 weights a little, and leaves its size and its header alone.
    #[cfg(feature = "train")]
    pub fn alter_last_bytes(&self, name: &str) {
        let mut bytes = std::fs::read(self.path(name)).unwrap();
        *bytes.iter_mut().nth_back(1).unwrap() ^= 1;
        self.write_bytes(name, &bytes);
    }

    /// Writes the working folder's settings, and trusts them.
    pub fn configure(&self, settings: &str) {
        self.write("corrobora.toml", settings);
        self.command(&["trust"]).text();
    }

    /// Lists the files under this path that contain the text.
    pub fn files_with(&self, name: &str, text: &str) -> Vec<PathBuf> {
        let holds =
            |path: &PathBuf| std::fs::read(path).unwrap().windows(text.len()).any(|it| it == text.as_bytes());
        files_under(&self.path(name)).into_iter().filter(holds).collect()
    }

    /// Reads a JSON Lines file, which may not exist yet.
    pub fn rows(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        // The last line may be only partly written.
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns a training's metrics without their timings, its rubrics, and a hash of its weights.
    #[cfg(feature = "train")]
    pub fn training_result(&self, out: &str) -> (Vec<Value>, Vec<Value>, u64) {
        use std::hash::BuildHasher;
        let mut metrics = self.rows(&format!("{out}/metrics.jsonl"));
        assert!(!metrics.is_empty(), "{out} has no metrics");
        for row in &mut metrics {
            row.as_object_mut().unwrap().retain(|key, _| !key.starts_with("seconds"));
        }
        let weights = ["model", "best"]
            .map(|it| std::fs::read(self.path(&format!("{out}/{it}/model.safetensors"))).unwrap());
        let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(weights);
        (metrics, self.rows(&format!("{out}/rubrics.jsonl")), hash)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corrobora"));
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("CORROBORA_") {
                command.env_remove(name);
            }
        }
        command.args(arguments).current_dir(self.0.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
            .env("CORROBORA_HOME", self.path("home"))
            .env("HF_HOME", self.path("hub"))
            .env("HF_HUB_OFFLINE", "1")
            // The scripted model has no size in its name. `profiles.rs` tests the large profile, which it would get.
            .env("CORROBORA_PROFILE", "small")
            // A frozen cache keeps a test that forgets to name a source from reaching the default one.
            .env("CORROBORA_CACHE", "frozen");
        command
    }

    pub fn run_count(&self) -> usize {
        array(&self.command(&["runs"]).json()).len()
    }

    pub fn ask(&self, server: &Server, flags: &[&str]) -> Command {
        self.command(&["ask", TOPIC_QUESTION, "--corpus", CORPUS]).with_model(server).with(flags)
    }

    pub fn ask_the_web(&self, server: &Server, service: &str, flags: &[&str]) -> Command {
        let mut command = self.command(&["ask", TOPIC_QUESTION, "--search", service]).with_model(server);
        command.args(flags).env_remove("CORROBORA_CACHE");
        command
    }

    /// Trains by `recipe.toml`.
    #[cfg(feature = "train")]
    pub fn train(&self, out: &str, flags: &[&str]) -> Command {
        self.command(&["train", "recipe.toml", "--out", out]).with(flags)
    }
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// Starts a Search-R1 server that returns one passage, which `text` computes from the request.
pub fn passage_server(text: impl Fn(&Call) -> String + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |call| {
        Answer::json(json!({"result": [[{"contents": format!("Mill\n{}", text(call))}]]}))
    })
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "timed out");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Fails if the value is missing. An `Option` would not, since `None` equals `None` and is less than any `Some`.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().expect("the value is a number")
}

#[track_caller]
pub fn array(value: &Value) -> &[Value] {
    value.as_array().expect("the value is an array")
}

/// Collects one field of each row. It fails if a row lacks the field.
pub fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row.get(name).unwrap_or_else(|| panic!("no `{name}` in {row}")).clone()).collect()
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// Adds arguments like [`Command::args`], but returns the command by value.
pub trait WithFlags: Sized {
    fn with(self, flags: &[&str]) -> Self;

    fn with_model(self, server: &Server) -> Self {
        self.with(&["--model", "scripted", "--base-url", &server.url])
    }
}

impl WithFlags for Command {
    fn with(mut self, flags: &[&str]) -> Self {
        self.args(flags);
        self
    }
}

/// Runs a command to its end. All methods but `run` also check its exit code.
pub trait Finish {
    fn run(&mut self) -> Output;

    fn json(&mut self) -> Value;

    fn text(&mut self) -> String {
        self.stdout_and_stderr().0
    }

    fn progress(&mut self) -> String {
        self.stdout_and_stderr().1
    }

    fn stdout_and_stderr(&mut self) -> (String, String) {
        let output = self.run();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{stderr}");
        (String::from_utf8(output.stdout).unwrap(), stderr)
    }

    /// Checks that the command exits with this code and prints only one line, on standard error. Returns that line.
    #[track_caller]
    fn error(&mut self, code: i32) -> String {
        let Output { status, stdout, stderr } = self.run();
        let stderr = String::from_utf8(stderr).unwrap();
        assert_eq!((status.code(), stderr.lines().count(), stdout.len()), (Some(code), 1, 0), "{stderr}");
        stderr
    }

    #[track_caller]
    fn assert_fails(&mut self, code: i32, parts: &[&str]) {
        assert_contains(&self.error(code), parts);
    }
}

impl Finish for Command {
    fn run(&mut self) -> Output {
        self.output().unwrap()
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.arg("--json").text()).unwrap()
    }
}
