//! A loaded model, and the [`Model`] through which roles reach its actor.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use chrono::NaiveDate;
use corrobora_runtime::conversation::Conversation;
use corrobora_runtime::lock;
use corrobora_runtime::model::{Model, ModelError, Reply, Request};
use corrobora_runtime::supervisor::{Service, Supervisor};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use crate::actor::{Loaded, PolicyActor, PolicyMessage};
use crate::chat::{ChatTemplate, Markup};
use crate::engine::{Answer, Sequence};
use crate::folder::unusable;
use crate::grammar::Grammars;
use crate::tokenizer_files::{self, TokenizerFiles};
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Device, LoadError, Network, Precision, Sample, Token};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub device: Device,
    /// By default, the device's fastest.
    pub precision: Option<Precision>,
    /// For the keys and values of running requests and of cached prefixes.
    pub cache_bytes: usize,
    /// The most that a model with `<think>` tags may reason before each reply.
    pub reasoning_tokens: usize,
}

/// A model's weights on their device, and the actor that runs them.
pub struct LoadedModel {
    name: String,
    loaded: Arc<Loaded>,
    actor: Arc<Service<PolicyMessage>>,
    reasoning_tokens: usize,
    /// The model's own, once a policy has used it.
    chat: OnceLock<Arc<Chat>>,
}

/// A loaded model under one adapter, or under none.
#[derive(Clone)]
pub struct Policy {
    name: String,
    loaded: Arc<Loaded>,
    actor: Arc<Service<PolicyMessage>>,
    chat: Arc<Chat>,
    adapter: Option<Arc<Adapter>>,
    /// What the chat template is told of today. By default, the truth.
    date: Option<NaiveDate>,
}

/// All that lies between messages and tokens.
struct Chat {
    vocabulary: Arc<Vocabulary>,
    template: ChatTemplate,
    grammars: Grammars,
    reasoning_tokens: usize,
    /// The names and contents of the tokenizer's files that came with an adapter.
    adapter_files: Vec<(OsString, Vec<u8>)>,
}

impl LoadedModel {
    pub async fn load(
        name: &str,
        folder: PathBuf,
        options: Options,
        supervisor: &Supervisor,
    ) -> Result<Self, LoadError> {
        let loading = spawn_blocking(move || Network::load(&folder, options.device, options.precision)).await;
        let loaded = Arc::new(Loaded {
            network: loading.map_err(|error| unusable(Path::new(name), error))??,
            cache_bytes: options.cache_bytes,
            last_step: Mutex::new(None),
            stepping: Default::default(),
        });
        let actor = Arc::new(supervisor.keep("policy", PolicyActor(loaded.clone())));
        let reasoning_tokens = options.reasoning_tokens;
        Ok(Self { name: name.to_owned(), loaded, actor, reasoning_tokens, chat: OnceLock::new() })
    }

    /// Under the adapter in this folder, with any tokenizer or chat template that lies beside it. It blocks.
    pub fn policy(&self, adapter: Option<&Path>) -> Result<Policy, LoadError> {
        let network = &self.loaded.network;
        let files = TokenizerFiles {
            model: network.folder.clone(),
            adapter: adapter
                .filter(|folder| !tokenizer_files::found_in(folder).is_empty())
                .map(Path::to_owned),
        };
        let chat = match self.chat.get().filter(|_| files.adapter.is_none()) {
            Some(chat) => chat.clone(),
            None => Arc::new(Chat::load(&files, network.config.vocab_size, self.reasoning_tokens)?),
        };
        if files.adapter.is_none() {
            self.chat.get_or_init(|| chat.clone());
        }
        let (name, loaded, actor) = (self.name.clone(), self.loaded.clone(), self.actor.clone());
        let policy = Policy { name, loaded, actor, chat, adapter: None, date: None };
        let Some(folder) = adapter else { return Ok(policy) };
        let adapter = Arc::new(Adapter::load(folder, network)?);
        policy.with_adapter(&folder.to_string_lossy(), adapter).map_err(LoadError::Unusable)
    }
}

impl Chat {
    fn load(files: &TokenizerFiles, vocab_size: usize, reasoning_tokens: usize) -> Result<Self, LoadError> {
        let vocabulary = Arc::new(Vocabulary::load(files, vocab_size)?);
        let reasoning_tokens = if vocabulary.id("</think>").is_some() { reasoning_tokens } else { 0 };
        let mut adapter_files = Vec::new();
        for path in files.adapter.iter().flat_map(|folder| tokenizer_files::found_in(folder)) {
            let bytes = std::fs::read(&path).map_err(|error| unusable(&path, error))?;
            adapter_files.push((path.file_name().unwrap_or_default().to_owned(), bytes));
        }
        Ok(Self {
            template: ChatTemplate::load(files, reasoning_tokens > 0)?,
            grammars: Grammars::new(vocabulary.clone()).map_err(|problem| unusable(&files.model, problem))?,
            vocabulary,
            reasoning_tokens,
            adapter_files,
        })
    }
}

impl Policy {
    /// With no adapter.
    pub async fn load(
        name: &str,
        folder: PathBuf,
        options: Options,
        supervisor: &Supervisor,
    ) -> Result<Self, LoadError> {
        let model = LoadedModel::load(name, folder, options, supervisor).await?;
        spawn_blocking(move || model.policy(None)).await.map_err(|error| unusable(Path::new(name), error))?
    }

    /// The same actor and weights, whose batches this one's requests join, under an adapter.
    pub fn with_adapter(&self, name: &str, adapter: Arc<Adapter>) -> Result<Self, String> {
        adapter.check(&self.network().config)?;
        Ok(Self { name: format!("{} + {name}", self.name), adapter: Some(adapter), ..self.clone() })
    }

    /// Its prompts stay the same from day to day, even if the chat template writes the date in them.
    pub fn with_date(self, date: NaiveDate) -> Self {
        Self { date: Some(date), ..self }
    }

    pub fn date(&self) -> NaiveDate {
        self.date.unwrap_or_else(crate::today)
    }

    /// For training on the weights that it samples from.
    pub fn network(&self) -> &Network {
        &self.loaded.network
    }

    pub fn adapter(&self) -> Option<&Arc<Adapter>> {
        self.adapter.as_ref()
    }

    /// Writes the tokenizer's files that came with its adapter, if any did. Weights trained from it need them too.
    pub fn save_tokenizer(&self, folder: &Path) -> std::io::Result<()> {
        self.chat.adapter_files.iter().try_for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes))
    }

    /// A digest of those files.
    pub fn tokenizer_fingerprint(&self) -> Option<String> {
        let contents = Vec::from_iter(self.chat.adapter_files.iter().map(|(_, bytes)| bytes.as_slice()));
        (!contents.is_empty()).then(|| blake3::hash(&contents.concat()).to_hex()[..16].to_owned())
    }

    /// A reply, with the very tokens that were sampled for it.
    pub async fn sample(&self, request: &Request) -> Result<(Reply, Sample), ModelError> {
        let crashed = || ModelError::transient("the embedded model crashed");
        let (policy, request) = (self.clone(), request.clone());
        let (mut sequence, answer) =
            spawn_blocking(move || policy.prepare(&request)).await.map_err(|_| crashed())??;
        sequence.adapter = self.adapter.clone();
        let stopped = || ModelError::Fatal("the embedded model keeps crashing; try another --model".into());
        let actor = self.actor.actor().await.ok_or_else(stopped)?;
        actor.cast(PolicyMessage::Generate(Box::new(sequence))).map_err(|_| crashed())?;
        answer.await.map_err(|_| crashed())?
    }

    /// The token sequences by which a conversation's replies are learned.
    pub fn training_sequences(
        &self,
        conversation: &Conversation,
        markup: Markup,
    ) -> Result<Vec<Vec<Token>>, String> {
        let Chat { template, vocabulary, reasoning_tokens, .. } = &*self.chat;
        if *reasoning_tokens > 0 && markup == Markup::Text {
            return Err("a teacher's replies hold no reasoning; set reasoning_tokens to 0 for SFT".into());
        }
        template.training_sequences(vocabulary, conversation, markup, self.date())
    }

    /// Whether some of the conversation's tool use is learned as plain text, since the chat template has no place for it.
    pub fn lacks_tool_use_of(&self, conversation: &Conversation) -> bool {
        self.chat.template.lacks_tool_use_of(conversation)
    }

    fn prepare(&self, request: &Request) -> Result<(Sequence, Answer), ModelError> {
        let Chat { vocabulary, template, grammars, reasoning_tokens, .. } = &*self.chat;
        let prompt =
            template.prompt(vocabulary, &request.messages, self.date()).map_err(ModelError::Fatal)?;
        let window = self.network().window();
        // Here the count is exact, so the limit holds even where the caller's estimate was low.
        let room = request.context_tokens.min(window).saturating_sub(prompt.tokens.len());
        if room <= request.max_tokens / 2 {
            return Err(ModelError::Overflow { window: (window < request.context_tokens).then_some(window) });
        }
        let reasoning_tokens = room.saturating_sub(request.max_tokens).min(*reasoning_tokens);
        let max_length = prompt.tokens.len() + room.min(request.max_tokens + reasoning_tokens);
        let grammar = grammars.compile(&request.schema).map_err(ModelError::Rejected)?;
        Ok(Sequence::new(vocabulary.clone(), prompt, grammar, request, max_length, reasoning_tokens))
    }
}

#[async_trait]
impl Model for Policy {
    fn name(&self) -> &str {
        &self.name
    }

    fn extra_tokens(&self, _: &Request) -> usize {
        self.chat.reasoning_tokens
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        Ok(self.sample(request).await?.0)
    }

    fn last_heard(&self) -> Option<Instant> {
        if self.loaded.stepping.is_locked() { Some(Instant::now()) } else { *lock(&self.loaded.last_step) }
    }
}
