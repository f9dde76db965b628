//! Finds a model by folder or by Hugging Face name, downloading it on first use.
//!
//! Downloads go into the cache that Hugging Face's own tools use, so nothing is fetched twice.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use corrobora_runtime::client::root_cause;
use corrobora_runtime::events::Sink;
use reqwest::{Client, Method, RequestBuilder, StatusCode, header, redirect};
use tokio::fs;
use tokio::io::AsyncWriteExt;

use crate::LoadError;
use crate::config::Config;
use crate::folder::{is_plain_name, shard_names};
use crate::weights::{SHARD_INDEX, SINGLE_FILE};

const RETRIES: usize = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const BYTES_PER_REPORT: u64 = 4 << 20;
const OPTIONAL_FILES: [&str; 4] =
    ["tokenizer_config.json", "special_tokens_map.json", "generation_config.json", "chat_template.jinja"];

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub file: String,
    pub done: u64,
    pub total: Option<u64>,
}

/// This is not `Debug`, since it holds the token.
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
}

/// The download of one repository at one commit.
struct Download<'a> {
    hub: &'a Hub,
    name: &'a str,
    http: Client,
    revision: &'a str,
    snapshot: &'a Path,
    progress: &'a Sink<Progress>,
}

impl Hub {
    /// Follows `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN` and `HF_HUB_OFFLINE`.
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let caches = variable("XDG_CACHE_HOME")
            .map_or_else(|| dirs::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
        let home = variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from);
        let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home.join("token")).ok());
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            token: token.map(|token| token.trim().to_owned()),
            offline: variable("HF_HUB_OFFLINE")
                .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on")),
        }
    }

    /// Returns the model's folder if it is on this machine.
    pub fn local(&self, name: &str) -> Option<PathBuf> {
        if Path::new(name).is_dir() { Some(name.into()) } else { complete_snapshot(&self.repository(name)?) }
    }

    fn repository(&self, name: &str) -> Option<PathBuf> {
        let (owner, model) = name.split_once('/')?;
        (is_plain_name(owner) && is_plain_name(model))
            .then(|| self.cache.join(format!("models--{owner}--{model}")))
    }

    /// Returns the model's folder, after downloading it if necessary.
    pub async fn resolve(&self, name: &str, progress: &Sink<Progress>) -> Result<PathBuf, LoadError> {
        if let Some(folder) = self.local(name) {
            return Ok(folder);
        }
        let Some(repository) = self.repository(name) else {
            return Err(LoadError::Unusable(format!(
                "the model `{name}` is neither a folder nor a Hugging Face name (owner/model); \
                 correct the setting `model`, or add the setting `base_url` if a server has it"
            )));
        };
        if self.offline {
            return Err(LoadError::Unusable(format!(
                "the model `{name}` is not downloaded; correct the setting `model`, or unset HF_HUB_OFFLINE"
            )));
        }
        let unwritable = |error: io::Error| {
            LoadError::Download(format!("cannot write to {}: {error}; set HF_HOME", repository.display()))
        };
        let revision = self.revision(name).await?;
        let snapshot = repository.join("snapshots").join(&revision);
        let _lock = create_and_lock(&repository, &snapshot).await.map_err(unwritable)?;
        let http = client(redirect::Policy::default()).map_err(|error| failed(name, &error))?;
        Download { hub: self, name, http, revision: &revision, snapshot: &snapshot, progress }.run().await?;
        // The reference is written last, since it marks the snapshot as complete.
        fs::write(repository.join("refs/main"), revision).await.map_err(unwritable)?;
        Ok(snapshot)
    }

    /// Returns the commit that `main` is at, so that all files come from one. A gated model is refused here.
    async fn revision(&self, name: &str) -> Result<String, LoadError> {
        let http = client(redirect::Policy::none()).map_err(|error| failed(name, &error))?;
        let request = self.request(&http, Method::HEAD, &format!("{name}/resolve/main/config.json")).send();
        let response = request.await.map_err(|error| failed(name, &error))?;
        if matches!(response.status().as_u16(), 401 | 403 | 404) {
            return Err(LoadError::Unusable(format!(
                "Hugging Face has no model `{name}` open to you; correct the setting `model`, or set HF_TOKEN if it is gated"
            )));
        }
        let commit = response.headers().get("x-repo-commit").and_then(|value| value.to_str().ok());
        Ok(commit.filter(|commit| is_plain_name(commit)).unwrap_or("main").to_owned())
    }

    fn request(&self, http: &Client, method: Method, path: &str) -> RequestBuilder {
        let request = http.request(method, format!("{}/{path}", self.endpoint));
        if let Some(token) = &self.token { request.bearer_auth(token) } else { request }
    }
}

fn failed(name: &str, error: &dyn std::error::Error) -> LoadError {
    let advice = "check the network and the disk and try again, or give the setting `model` a folder";
    LoadError::Download(format!("cannot download `{name}` ({}); {advice}", root_cause(error)))
}

impl Download<'_> {
    async fn run(&self) -> Result<(), LoadError> {
        self.fetch_required("config.json").await?;
        // The configuration is checked before the weights are downloaded, in case the model cannot be run.
        Config::load(self.snapshot)?;
        for file in OPTIONAL_FILES {
            self.fetch_optional(file).await?;
        }
        self.fetch_required("tokenizer.json").await?;
        if !self.fetch_optional(SINGLE_FILE).await? {
            self.fetch_required(SHARD_INDEX).await?;
            for shard in shard_names(&self.snapshot.join(SHARD_INDEX))? {
                self.fetch_required(&shard).await?;
            }
        }
        Ok(())
    }

    async fn fetch_required(&self, file: &str) -> Result<(), LoadError> {
        let missing = format!("the model `{}` has no {file}; change the setting `model`", self.name);
        if self.fetch_optional(file).await? { Ok(()) } else { Err(LoadError::Unusable(missing)) }
    }

    /// Downloads the file, with retries, and returns whether the repository has it.
    async fn fetch_optional(&self, file: &str) -> Result<bool, LoadError> {
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_RETRY_DELAY).with_max_times(RETRIES);
        (|| self.download(file)).retry(backoff).await.map_err(|error| failed(self.name, &*error))
    }

    /// Resumes where an earlier try or process stopped. Only a 404 means that there is no such file.
    #[tracing::instrument(level = "debug", skip(self), fields(model = self.name))]
    async fn download(&self, file: &str) -> Result<bool, Box<dyn std::error::Error + Send + Sync>> {
        let path = self.snapshot.join(file);
        let partial = self.snapshot.join(format!("{file}.incomplete"));
        if path.exists() {
            return Ok(true);
        }
        let resume_from = fs::metadata(&partial).await.map_or(0, |metadata| metadata.len());
        let remote_path = format!("{}/resolve/{}/{file}", self.name, self.revision);
        let mut request = self.hub.request(&self.http, Method::GET, &remote_path);
        if resume_from > 0 {
            request = request.header(header::RANGE, format!("bytes={resume_from}-"));
        }
        let response = request.send().await?;
        match response.status() {
            StatusCode::NOT_FOUND => return Ok(false),
            StatusCode::RANGE_NOT_SATISFIABLE => fs::remove_file(&partial).await?,
            _ => {}
        }
        let mut response = response.error_for_status().map_err(reqwest::Error::without_url)?;
        let mut done = if response.status() == StatusCode::PARTIAL_CONTENT { resume_from } else { 0 };
        let total = response.content_length().map(|rest| done + rest);
        let mut output = fs::File::options().create(true).append(true).open(&partial).await?;
        output.set_len(done).await?;
        let report = |done, total| self.progress.send(Progress { file: file.to_owned(), done, total });
        while let Some(chunk) = response.chunk().await? {
            output.write_all(&chunk).await?;
            let before = done;
            done += chunk.len() as u64;
            if done / BYTES_PER_REPORT > before / BYTES_PER_REPORT && Some(done) != total {
                report(done, total);
            }
        }
        output.flush().await?;
        output.sync_all().await?;
        fs::rename(partial, path).await?;
        report(done, Some(done));
        Ok(true)
    }
}

fn client(redirects: redirect::Policy) -> reqwest::Result<Client> {
    Client::builder().connect_timeout(CONNECT_TIMEOUT).read_timeout(READ_TIMEOUT).redirect(redirects).build()
}

/// Other tools fetch only the files that they need, so a snapshot may lack some.
fn complete_snapshot(repository: &Path) -> Option<PathBuf> {
    let revision = std::fs::read_to_string(repository.join("refs/main")).ok()?;
    let snapshot = repository.join("snapshots").join(revision.trim());
    let has = |file: &str| snapshot.join(file).exists();
    let has_shards =
        || shard_names(&snapshot.join(SHARD_INDEX)).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    let has_text_files = ["config.json", "tokenizer.json", "tokenizer_config.json"].into_iter().all(has);
    (has_text_files && (has(SINGLE_FILE) || has_shards())).then_some(snapshot)
}

/// Makes the folders, and waits for any other process that is downloading the same model.
async fn create_and_lock(repository: &Path, snapshot: &Path) -> io::Result<std::fs::File> {
    fs::create_dir_all(snapshot).await?;
    fs::create_dir_all(repository.join("refs")).await?;
    let lock = std::fs::File::create(repository.join("download.lock"))?;
    tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await?
}

#[cfg(test)]
mod tests {
    use axum::extract::Path as Route;
    use axum::http::HeaderMap;
    use axum::response::IntoResponse;

    use super::*;
    use crate::tests::checkpoint;

    /// Serves the sharded test checkpoint as `tiny/qwen2`, and answers `absent` for a file that it lacks.
    async fn hub(cache: &Path, absent: StatusCode) -> Hub {
        let serve = async move |Route((_, file)): Route<(String, String)>, headers: HeaderMap| {
            let Ok(bytes) = std::fs::read(checkpoint("qwen2").join(file)) else {
                return absent.into_response();
            };
            let range = headers.get("range").map(|range| range.to_str().unwrap());
            let from = range.map(|range| range[6..].trim_end_matches('-').parse().unwrap());
            let status = if from.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
            (status, [("x-repo-commit", "abc")], bytes[from.unwrap_or(0)..].to_vec()).into_response()
        };
        let app =
            axum::Router::new().route("/tiny/qwen2/resolve/{revision}/{file}", axum::routing::get(serve));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async { axum::serve(listener, app).await });
        Hub { endpoint, cache: cache.to_owned(), token: None, offline: false }
    }

    #[tokio::test]
    async fn an_interrupted_download_is_resumed_and_then_found_offline() {
        let cache = tempfile::tempdir().unwrap();
        let hub = hub(cache.path(), StatusCode::NOT_FOUND).await;
        let shard = shard_names(&checkpoint("qwen2").join(SHARD_INDEX)).unwrap().remove(1);
        let whole = std::fs::read(checkpoint("qwen2").join(&shard)).unwrap();
        let snapshot = cache.path().join("models--tiny--qwen2/snapshots/abc");
        std::fs::create_dir_all(&snapshot).unwrap();
        std::fs::write(snapshot.join(format!("{shard}.incomplete")), &whole[..100]).unwrap();

        let (progress, mut reports) = Sink::channel();
        assert_eq!(hub.resolve("tiny/qwen2", &progress).await.unwrap(), snapshot);
        assert_eq!(std::fs::read(snapshot.join(&shard)).unwrap(), whole);
        assert_eq!(reports.recv().await.unwrap().file, "config.json");

        let offline = Hub { offline: true, ..hub };
        assert_eq!(offline.resolve("tiny/qwen2", &progress).await.unwrap(), snapshot);
    }

    #[tokio::test]
    async fn a_forbidden_optional_file_fails_the_download() {
        let cache = tempfile::tempdir().unwrap();
        let hub = hub(cache.path(), StatusCode::FORBIDDEN).await;
        let error = hub.resolve("tiny/qwen2", &Sink::discard()).await.unwrap_err();
        assert!(matches!(&error, LoadError::Download(message) if message.contains("403")), "{error}");
        assert_eq!(hub.local("tiny/qwen2"), None);
    }

    #[tokio::test]
    async fn unknown_and_malformed_names_say_what_to_do() {
        let cache = tempfile::tempdir().unwrap();
        let hub = hub(cache.path(), StatusCode::NOT_FOUND).await;
        for name in ["tiny/absent", "smol", "../up", "a/b/c"] {
            let error = hub.resolve(name, &Sink::discard()).await.unwrap_err();
            assert!(matches!(error, LoadError::Unusable(_)), "{error}");
            assert!(error.to_string().contains("correct the setting `model`"), "{error}");
        }
        assert_eq!(std::fs::read_dir(cache.path()).unwrap().count(), 0);
    }
}
