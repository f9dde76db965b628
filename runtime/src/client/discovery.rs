//! Asks a server what it is, and how large its model's context window is.
//!
//! Every address here is the server's own with another path, and redirects are not followed.

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode, Url};
use serde_json::{Value, json};

use super::{Api, ServerModel};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
/// The first request would have to wait for the model to load as well.
const OLLAMA_LOAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BODY_BYTES: usize = 16 << 20;
/// The names that model lists have for the window: those of vLLM and SGLang, OpenRouter, Groq and Mistral.
const WINDOW_FIELDS: [&str; 4] = ["max_model_len", "context_length", "context_window", "max_context_length"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Vendor {
    OpenAi,
    Anthropic,
    OpenRouter,
    LlamaCpp,
    Vllm,
    Sglang,
    Other,
}

impl Vendor {
    pub(super) fn of_host(url: &Url) -> Option<Self> {
        match url.host_str()? {
            "api.openai.com" => Some(Self::OpenAi),
            "api.anthropic.com" => Some(Self::Anthropic),
            "openrouter.ai" => Some(Self::OpenRouter),
            _ => None,
        }
    }

    fn of_model_list(list: &Value) -> Self {
        match list["data"][0]["owned_by"].as_str() {
            Some("llamacpp") => Self::LlamaCpp,
            Some("vllm") => Self::Vllm,
            Some("sglang") => Self::Sglang,
            _ => Self::Other,
        }
    }
}

/// The server is down or still loading, so it is worth asking again later.
struct NotReady;

impl ServerModel {
    /// Asks the server once, unless its address already tells.
    pub(super) async fn vendor(&self) -> Vendor {
        let ask = async || self.model_list().await.map(|list| Vendor::of_model_list(&list));
        self.vendor.get_or_try_init(ask).await.copied().unwrap_or(Vendor::Other)
    }

    pub(super) async fn look_up_window(&self) -> Option<usize> {
        let model = self.config.model.as_str();
        let listed = match self.config.api {
            Api::Anthropic => size(&self.get(self.api_url(&["models", model])).await["max_input_tokens"]),
            Api::OpenAi => listed_window(&self.model_list().await.ok()?, model),
        };
        if listed.is_some() || Vendor::of_host(&self.base_url).is_some() {
            return listed;
        }
        let (llama_cpp, lm_studio, ollama) =
            futures::join!(self.llama_cpp_window(), self.lm_studio_window(), self.ollama_window());
        llama_cpp.or(lm_studio).or(ollama)
    }

    async fn llama_cpp_window(&self) -> Option<usize> {
        let mut url = self.root_url(&["props"]);
        url.query_pairs_mut().append_pair("model", &self.config.model);
        size(&self.get(url).await["default_generation_settings"]["n_ctx"])
    }

    /// Only a loaded model's window counts, since it is usually far below the model's maximum.
    async fn lm_studio_window(&self) -> Option<usize> {
        let name = self.config.model.as_str();
        let list = self.get(self.root_url(&["api", "v1", "models"])).await;
        list["models"].as_array()?.iter().find_map(|model| {
            let mut instances = model["loaded_instances"].as_array()?.iter();
            let instance = instances.find(|instance| instance["id"] == name || model["key"] == name)?;
            size(&instance["config"]["context_length"])
        })
    }

    /// Ollama chooses a window when it loads a model, and a request without a prompt makes it load one.
    async fn ollama_window(&self) -> Option<usize> {
        let name = self.config.model.as_str();
        let running = async || self.get(self.root_url(&["api", "ps"])).await;
        let before = running().await;
        before["models"].as_array()?;
        if let Some(model) = running_model(&before, name) {
            return size(&model["context_length"]);
        }
        let load = self.http.post(self.root_url(&["api", "generate"]));
        self.fetch(load.json(&json!({"model": name, "stream": false})), OLLAMA_LOAD_TIMEOUT).await.ok()?;
        size(&running_model(&running().await, name)?["context_length"])
    }

    async fn model_list(&self) -> Result<Value, NotReady> {
        self.fetch(self.http.get(self.api_url(&["models"])), LOOKUP_TIMEOUT).await
    }

    async fn get(&self, url: Url) -> Value {
        self.fetch(self.http.get(url), LOOKUP_TIMEOUT).await.unwrap_or_default()
    }

    /// Returns null if the server has no JSON to give in time.
    async fn fetch(&self, request: RequestBuilder, timeout: Duration) -> Result<Value, NotReady> {
        let mut response = match self.with_headers(request).timeout(timeout).send().await {
            Ok(response) if response.status().is_success() => response,
            Ok(response) if response.status() == StatusCode::SERVICE_UNAVAILABLE => return Err(NotReady),
            Err(error) if error.is_connect() && !error.is_timeout() => return Err(NotReady),
            _ => return Ok(Value::Null),
        };
        let body = super::body::read_at_most(&mut response, MAX_BODY_BYTES).await;
        Ok(serde_json::from_slice(&body).unwrap_or_default())
    }

    /// Local servers have their own routes beside `/v1`, not under it.
    fn root_url(&self, segments: &[&str]) -> Url {
        let mut root = self.base_url.clone();
        root.set_path(self.base_url.path().trim_end_matches("/v1"));
        with_segments(root, segments)
    }

    pub(super) fn api_url(&self, segments: &[&str]) -> Url {
        with_segments(self.base_url.clone(), segments)
    }
}

fn with_segments(mut url: Url, segments: &[&str]) -> Url {
    url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(segments);
    url
}

fn listed_window(list: &Value, name: &str) -> Option<usize> {
    let models = list["data"].as_array().or(list.as_array())?;
    let find = |name: &str| models.iter().find(|model| model["id"] == name);
    let window = |model: &Value| WINDOW_FIELDS.iter().find_map(|field| size(&model[field]));
    // OpenRouter takes suffixes such as `:nitro` that its list lacks.
    let model = find(name).or_else(|| find(name.rsplit_once(':')?.0))?;
    // On vLLM an adapter has the window of its base model.
    window(model).or_else(|| window(find(model["parent"].as_str()?)?))
}

fn running_model<'a>(running: &'a Value, name: &str) -> Option<&'a Value> {
    let is_named = |listed: &str| {
        listed.eq_ignore_ascii_case(name) || listed.trim_end_matches(":latest").eq_ignore_ascii_case(name)
    };
    running["models"].as_array()?.iter().find(|model| model["name"].as_str().is_some_and(is_named))
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|&size| size > 0).and_then(|size| size.try_into().ok())
}
