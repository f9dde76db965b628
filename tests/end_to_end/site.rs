//! A working folder with a corpus and a data folder, and the binary run in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use corrobora_agents::testing::{TOPIC_QUESTION, topics};
use corrobora_retrieval::testing::{Answer, Call, Loopback};
use serde_json::{Value, json};

use crate::server::Server;

pub const CORPUS: &str = "topics.jsonl";

pub struct Site(tempfile::TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write_topics(300);
        site
    }

    /// Makes the corpus hold the first so many of the [`topics`].
    pub fn write_topics(&self, count: usize) {
        let documents = topics().into_iter().take(count);
        let rows = documents.map(|document| serde_json::to_string(&document).unwrap() + "\n");
        self.write(CORPUS, &rows.collect::<String>());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        self.write_bytes(name, text.as_bytes());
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

    /// The files under this path that hold the text.
    pub fn files_with(&self, name: &str, text: &str) -> Vec<PathBuf> {
        let holds =
            |path: &PathBuf| std::fs::read(path).unwrap().windows(text.len()).any(|it| it == text.as_bytes());
        files_under(&self.path(name)).into_iter().filter(holds).collect()
    }

    pub fn rows(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.path(name)).unwrap_or_default();
        // The last may still be on its way.
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// All that a training made, but for its times.
    #[cfg(feature = "train")]
    pub fn training_result(&self, out: &str) -> (Vec<Value>, Vec<Value>, u64) {
        use std::hash::BuildHasher;
        let mut metrics = self.rows(&format!("{out}/metrics.jsonl"));
        metrics
            .iter_mut()
            .for_each(|row| row.as_object_mut().unwrap().retain(|key, _| !key.starts_with("seconds")));
        let weights = ["model", "best"]
            .map(|it| std::fs::read(self.path(&format!("{out}/{it}/model.safetensors"))).unwrap());
        let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(weights);
        (metrics, self.rows(&format!("{out}/rubrics.jsonl")), hash)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_corrobora"));
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CORROBORA_"))
        {
            command.env_remove(name);
        }
        command.args(arguments).current_dir(self.0.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
            .env("CORROBORA_HOME", self.path("home"))
            .env("HF_HOME", self.path("hub"))
            .env("HF_HUB_OFFLINE", "1")
            // So that a test which forgets to name a source cannot reach the default one.
            .env("CORROBORA_CACHE", "frozen");
        command
    }

    pub fn ask(&self, server: &Server, flags: &[&str]) -> Command {
        let mut command = self.command(&["ask", TOPIC_QUESTION, "--corpus", CORPUS, "--model", "scripted"]);
        command.args(["--base-url", &server.url]).args(flags);
        command
    }

    pub fn ask_the_web(&self, server: &Server, service: &str, flags: &[&str]) -> Command {
        let mut command = self.command(&["ask", TOPIC_QUESTION, "--search", service, "--model", "scripted"]);
        command.args(["--base-url", &server.url]).args(flags).env_remove("CORROBORA_CACHE");
        command
    }
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// A Search-R1 server whose one result is what `text` makes of the request.
pub fn passage_server(text: impl Fn(&Call) -> String + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |call| {
        Answer::json(json!({"result": [[{"contents": format!("Mill\n{}", text(call))}]]}))
    })
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "waited in vain");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub trait Finish {
    fn ended(&mut self) -> Output;

    fn text(&mut self) -> String {
        let output = self.ended();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&mut self) -> Value;

    /// The one line on standard error, of a command that ends with this code and prints no result.
    fn error(&mut self, code: i32) -> String {
        let output = self.ended();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), said.lines().count(), output.stdout.len()),
            (Some(code), 1, 0),
            "{said}"
        );
        said
    }
}

impl Finish for Command {
    fn ended(&mut self) -> Output {
        self.output().unwrap()
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.arg("--json").text()).unwrap()
    }
}
