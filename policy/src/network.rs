//! A model's frozen weights on a device. burn's backend type goes no further than here.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use corrobora_runtime::fingerprint::Contents;

use crate::block_table::BlockTable;
use crate::config::Config;
use crate::folder::{model_files, unusable};
use crate::weights::Weights;
use crate::{Adapter, Device, LoadError, Precision, Token};

/// One copy of the base weights serves every adapter, for sampling and for training. Its methods block.
pub struct Network {
    pub(crate) config: Config,
    pub(crate) device: Device,
    pub(crate) folder: PathBuf,
    backend: Arc<dyn ModelBackend>,
    fingerprint: OnceLock<String>,
}

/// Takes the logprobs of the scored tokens, and returns ∂loss/∂logprob for each.
pub(crate) type LogprobGrads<'a> = Box<dyn FnOnce(&[f32]) -> Vec<f32> + Send + 'a>;
/// One derivative for each of the adapter's values.
pub(crate) type Gradient = Result<Vec<f32>, String>;

pub(crate) trait ModelBackend: Send + Sync {
    fn session(self: Arc<Self>, device: Device) -> Box<dyn Session>;
    fn logprobs(&self, adapter: Option<&Adapter>, batch: &[&[Token]]) -> Vec<f32>;
    fn gradient(&self, adapter: &Adapter, batch: &[&[Token]], grads: LogprobGrads) -> Gradient;
}

/// One sequence's part of a batch.
pub(crate) struct BatchItem<'a> {
    pub tokens: &'a [u32],
    /// The pages of the earlier tokens, which were computed under the same adapter.
    pub block_table: &'a mut BlockTable,
    pub adapter: Option<&'a Arc<Adapter>>,
    /// How many of the last tokens need logits.
    pub num_logits: usize,
}

/// Runs the model a few tokens at a time, and owns the KV cache.
pub(crate) trait Session: Send {
    /// Extends each block table, and returns `[sum of num_logits, vocab_size]` logits. It is fastest when the
    /// items are sorted by adapter, and then by length.
    fn run(&mut self, items: &mut [BatchItem]) -> Vec<f32>;
    fn page_bytes(&self) -> usize;
    fn pages_in_use(&self) -> usize;
}

impl Network {
    #[tracing::instrument(name = "load_model", level = "debug")]
    pub fn load(folder: &Path, device: Device, precision: Option<Precision>) -> Result<Self, LoadError> {
        let precision = device.precision(precision)?;
        device.probe()?;
        let mut config = Config::load(folder)?;
        let weights = Weights::open(folder, &config)?;
        config.tie_word_embeddings = config.tie_word_embeddings && !weights.has_own_head(&config)?;
        let backend = device.load(config.clone(), &weights, precision)?;
        Ok(Self { config, device, folder: folder.to_owned(), backend, fingerprint: OnceLock::new() })
    }

    #[cfg(test)]
    pub(crate) fn with_backend(config: Config, backend: Arc<dyn ModelBackend>) -> Self {
        Self { config, device: Device::Cpu, folder: PathBuf::new(), backend, fingerprint: OnceLock::new() }
    }

    /// Returns a digest of the files that decide the model's replies. The first call reads them all.
    pub fn fingerprint(&self) -> Result<&str, LoadError> {
        if let Some(known) = self.fingerprint.get() {
            return Ok(known);
        }
        let contents =
            Contents::read(model_files(&self.folder)?).map_err(|error| unusable(&self.folder, error))?;
        Ok(self.fingerprint.get_or_init(|| contents.digest()))
    }

    /// Returns the context window, in tokens.
    pub fn context_window(&self) -> usize {
        self.config.max_position_embeddings
    }

    pub(crate) fn session(&self) -> Box<dyn Session> {
        self.backend.clone().session(self.device)
    }

    /// Returns the scored tokens' logprobs, in order. The sequences are packed into one unpadded batch.
    pub fn logprobs(&self, adapter: Option<&Adapter>, sequences: &[&[Token]]) -> Result<Vec<f32>, String> {
        self.check(adapter, sequences)?;
        Ok(self.device.run_exclusive(|| self.backend.logprobs(adapter, sequences)))
    }

    /// Returns a loss's gradient with respect to the adapter's values. `logprob_grads` takes the
    /// [logprobs](Self::log_probabilities) and returns ∂loss/∂logprob for each. It runs while the device is
    /// locked, so it must not use a model.
    #[tracing::instrument(level = "debug", skip_all, fields(sequences = sequences.len()))]
    pub fn gradient(
        &self,
        adapter: &Adapter,
        sequences: &[&[Token]],
        logprob_grads: impl FnOnce(&[f32]) -> Vec<f32> + Send,
    ) -> Result<Vec<f32>, String> {
        self.check(Some(adapter), sequences)?;
        self.device.run_exclusive(|| self.backend.gradient(adapter, sequences, Box::new(logprob_grads)))
    }

    fn check(&self, adapter: Option<&Adapter>, sequences: &[&[Token]]) -> Result<(), String> {
        let Config { max_position_embeddings: window, vocab_size, .. } = self.config;
        adapter.map_or(Ok(()), |adapter| adapter.check(&self.config))?;
        for (number, tokens) in (1..).zip(sequences) {
            if tokens.first().is_none_or(|first| first.choice.is_some()) {
                return Err(format!("sequence {number} must open with a token that is not scored"));
            } else if tokens.len() > window {
                return Err(format!("sequence {number} is longer than the model's {window} tokens"));
            } else if let Some(Token { id, .. }) = tokens.iter().find(|token| token.id as usize >= vocab_size)
            {
                return Err(format!("sequence {number} has token {id}, which the model lacks"));
            }
        }
        let has_score = sequences.iter().copied().flatten().any(|token| token.choice.is_some());
        if has_score { Ok(()) } else { Err("no token is scored".into()) }
    }
}
