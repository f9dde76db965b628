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

use crate::actor::{PolicyActor, PolicyMessage, SharedState};
use crate::chat::{ChatTemplate, SpecialTokens};
use crate::engine::{ReplyReceiver, Sequence};
use crate::folder::unusable;
use crate::grammar::GrammarCompiler;
use crate::tokenizer_files::{self, TokenizerFiles};
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Device, LoadError, Network, Precision, Sample, Token};

#[derive(Clone, Copy, Debug)]
pub struct LoadOptions {
    pub device: Device,
    /// The default is the device's fastest precision.
    pub precision: Option<Precision>,
    /// The size of the KV cache, which running requests and the prefix cache share.
    pub kv_cache_bytes: usize,
    /// The most tokens for which a model with `<think>` tags may reason before each reply.
    pub reasoning_tokens: usize,
}

/// A model's weights on their device, and the actor that runs them.
pub struct LoadedModel {
    name: String,
    shared: Arc<SharedState>,
    actor: Arc<Service<PolicyMessage>>,
    reasoning_tokens: usize,
    /// The model's own tokenizer and template are loaded when a policy first needs them.
    chat: OnceLock<Arc<ChatCodec>>,
}

/// A loaded model under one adapter, or under none.
#[derive(Clone)]
pub struct Policy {
    name: String,
    shared: Arc<SharedState>,
    actor: Arc<Service<PolicyMessage>>,
    chat: Arc<ChatCodec>,
    adapter: Option<Arc<Adapter>>,
    /// The date that the chat template is given. The default is today's.
    date: Option<NaiveDate>,
}

/// Everything that turns messages into tokens, and tokens into a reply.
struct ChatCodec {
    vocabulary: Arc<Vocabulary>,
    template: ChatTemplate,
    grammars: GrammarCompiler,
    reasoning_tokens: usize,
    /// The names and contents of the tokenizer's files that came with an adapter.
    adapter_files: Vec<(OsString, Vec<u8>)>,
}

impl LoadedModel {
    pub async fn load(
        name: &str,
        folder: PathBuf,
        options: LoadOptions,
        supervisor: &Supervisor,
    ) -> Result<Self, LoadError> {
        let loading = spawn_blocking(move || Network::load(&folder, options.device, options.precision)).await;
        let shared = Arc::new(SharedState {
            network: loading.map_err(|error| unusable(Path::new(name), error))??,
            kv_cache_bytes: options.kv_cache_bytes,
            last_step: Mutex::new(None),
            stepping: Default::default(),
        });
        let actor = Arc::new(supervisor.spawn_service("policy", PolicyActor(shared.clone())));
        let reasoning_tokens = options.reasoning_tokens;
        Ok(Self { name: name.to_owned(), shared, actor, reasoning_tokens, chat: OnceLock::new() })
    }

    /// Loads the adapter in this folder, with any tokenizer or chat template beside it. This call blocks.
    pub fn policy(&self, adapter: Option<&Path>) -> Result<Policy, LoadError> {
        let network = &self.shared.network;
        let tokenizer_folder = adapter.filter(|folder| !tokenizer_files::found_in(folder).is_empty());
        let files =
            TokenizerFiles { model: network.folder.clone(), adapter: tokenizer_folder.map(Path::to_owned) };
        let load = || ChatCodec::load(&files, network.config.vocab_size, self.reasoning_tokens).map(Arc::new);
        let chat = match (tokenizer_folder, self.chat.get()) {
            (Some(_), _) => load()?,
            (None, Some(chat)) => chat.clone(),
            (None, None) => load().map(|chat| self.chat.get_or_init(|| chat).clone())?,
        };
        let policy = Policy {
            name: self.name.clone(),
            shared: self.shared.clone(),
            actor: self.actor.clone(),
            chat,
            adapter: None,
            date: None,
        };
        let Some(folder) = adapter else { return Ok(policy) };
        let adapter = Arc::new(Adapter::load(folder, network)?);
        policy.with_adapter(&folder.to_string_lossy(), adapter).map_err(LoadError::Unusable)
    }
}

impl ChatCodec {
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
            grammars: GrammarCompiler::new(vocabulary.clone())
                .map_err(|problem| unusable(&files.model, problem))?,
            vocabulary,
            reasoning_tokens,
            adapter_files,
        })
    }
}

impl Policy {
    /// Loads a model and returns its policy with no adapter.
    pub async fn load(
        name: &str,
        folder: PathBuf,
        options: LoadOptions,
        supervisor: &Supervisor,
    ) -> Result<Self, LoadError> {
        let model = LoadedModel::load(name, folder, options, supervisor).await?;
        spawn_blocking(move || model.policy(None)).await.map_err(|error| unusable(Path::new(name), error))?
    }

    /// Returns a policy with this adapter. It shares the actor, the base weights and the batches of this one.
    pub fn with_adapter(&self, name: &str, adapter: Arc<Adapter>) -> Result<Self, String> {
        adapter.check(&self.network().config)?;
        Ok(Self { name: format!("{} + {name}", self.name), adapter: Some(adapter), ..self.clone() })
    }

    /// Fixes the date, so that prompts stay the same from day to day even if the chat template writes it.
    pub fn with_date(self, date: NaiveDate) -> Self {
        Self { date: Some(date), ..self }
    }

    pub fn date(&self) -> NaiveDate {
        self.date.unwrap_or_else(crate::today)
    }

    /// Training uses the same weights that the policy samples from.
    pub fn network(&self) -> &Network {
        &self.shared.network
    }

    pub fn adapter(&self) -> Option<&Arc<Adapter>> {
        self.adapter.as_ref()
    }

    /// Writes any tokenizer files that came with the adapter. Weights that are trained from it need them too.
    pub fn save_tokenizer(&self, folder: &Path) -> std::io::Result<()> {
        self.chat.adapter_files.iter().try_for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes))
    }

    /// Returns a digest of the tokenizer files that came with the adapter, if any did.
    pub fn tokenizer_fingerprint(&self) -> Option<String> {
        let contents = Vec::from_iter(self.chat.adapter_files.iter().map(|(_, bytes)| bytes.as_slice()));
        (!contents.is_empty()).then(|| blake3::hash(&contents.concat()).to_hex()[..16].to_owned())
    }

    /// Generates a reply, and returns it with the token ids and logprobs that were sampled.
    pub async fn sample(&self, request: &Request) -> Result<(Reply, Sample), ModelError> {
        let crashed = || ModelError::transient("the embedded model crashed");
        let policy = self.clone();
        let request = request.clone();
        let (mut sequence, receiver) =
            spawn_blocking(move || policy.prepare(&request)).await.map_err(|_| crashed())??;
        sequence.adapter = self.adapter.clone();
        let stopped =
            || ModelError::Fatal("the embedded model keeps crashing; change the setting `model`".into());
        let actor = self.actor.actor().await.ok_or_else(stopped)?;
        actor.cast(PolicyMessage::Generate(Box::new(sequence))).map_err(|_| crashed())?;
        receiver.await.map_err(|_| crashed())?
    }

    /// Tokenizes a conversation into SFT sequences, with a loss mask on its replies.
    pub fn training_sequences(
        &self,
        conversation: &Conversation,
        markup: SpecialTokens,
    ) -> Result<Vec<Vec<Token>>, String> {
        let ChatCodec { template, vocabulary, reasoning_tokens, .. } = &*self.chat;
        if *reasoning_tokens > 0 && markup == SpecialTokens::Text {
            return Err("a teacher's replies hold no reasoning; set reasoning_tokens to 0 for SFT".into());
        }
        template.training_sequences(vocabulary, conversation, markup, self.date())
    }

    /// Whether the chat template cannot show some of the tool use, which is then trained as plain text.
    pub fn lacks_tool_use_of(&self, conversation: &Conversation) -> bool {
        self.chat.template.capabilities.lacks_tool_use_of(conversation)
    }

    fn prepare(&self, request: &Request) -> Result<(Sequence, ReplyReceiver), ModelError> {
        let ChatCodec { vocabulary, template, grammars, reasoning_tokens, .. } = &*self.chat;
        let prompt =
            template.prompt(vocabulary, &request.messages, self.date()).map_err(ModelError::Fatal)?;
        let window = self.network().context_window();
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

    async fn context_window(&self) -> Option<usize> {
        Some(self.network().context_window())
    }

    fn count_tokens(&self, text: &str) -> Option<usize> {
        self.chat.vocabulary.encode(text).ok().map(|ids| ids.len())
    }

    fn extra_tokens(&self, _: &Request) -> usize {
        self.chat.reasoning_tokens
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        Ok(self.sample(request).await?.0)
    }

    fn last_activity(&self) -> Option<Instant> {
        if self.shared.stepping.is_locked() { Some(Instant::now()) } else { *lock(&self.shared.last_step) }
    }
}
