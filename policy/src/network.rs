//! A model's frozen weights on a device. burn's backend type goes no further than here.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use corrobora_runtime::fingerprint::Contents;

use crate::config::Config;
use crate::folder::{model_files, unusable};
use crate::memory::Memory;
use crate::weights::Weights;
use crate::{Adapter, Device, LoadError, Precision, Token};

/// One copy, for every adapter, for sampling and for training. Its methods block.
pub struct Network {
    pub(crate) config: Config,
    pub(crate) device: Device,
    pub(crate) folder: PathBuf,
    passes: Arc<dyn Passes>,
    fingerprint: OnceLock<String>,
}

/// From the log-probabilities, the loss's derivative by each.
pub(crate) type Slopes<'a> = Box<dyn FnOnce(&[f32]) -> Result<Vec<f32>, String> + Send + 'a>;

pub(crate) trait Passes: Send + Sync {
    fn session(self: Arc<Self>) -> Box<dyn Session>;
    fn log_probabilities(&self, adapter: Option<&Adapter>, sequences: &[&[Token]]) -> Vec<f32>;
    fn gradient(&self, adapter: &Adapter, sequences: &[&[Token]], slopes: Slopes)
    -> Result<Vec<f32>, String>;
}

/// One sequence's share of a batch.
pub(crate) struct Feed<'a> {
    pub tokens: &'a [u32],
    /// Of the tokens before them, under the same adapter.
    pub memory: &'a mut Memory,
    pub adapter: Option<&'a Arc<Adapter>>,
    /// How many of the last tokens need logits.
    pub wanted: usize,
}

/// Runs the model a few tokens at a time, and holds their keys and values.
pub(crate) trait Session: Send {
    /// Extends each memory, and gives a row of logits for each wanted token. It is fastest when
    /// feeds with one adapter, and then those of one length, are together.
    fn run(&mut self, feeds: &mut [Feed]) -> Vec<f32>;
    fn page_bytes(&self) -> usize;
    fn pages_in_use(&self) -> usize;
}

struct OnDevice(Device, Box<dyn Session>);

impl Session for OnDevice {
    fn run(&mut self, feeds: &mut [Feed]) -> Vec<f32> {
        self.0.work(|| self.1.run(feeds))
    }

    fn page_bytes(&self) -> usize {
        self.1.page_bytes()
    }

    fn pages_in_use(&self) -> usize {
        self.1.pages_in_use()
    }
}

impl Network {
    pub fn load(folder: &Path, device: Device, precision: Option<Precision>) -> Result<Self, LoadError> {
        let (precision, _) = (device.precision(precision)?, device.probe()?);
        let mut config = Config::load(folder)?;
        let weights = Weights::open(folder, &config)?;
        config.tied_embeddings = config.tied_embeddings && !weights.has_own_head(&config)?;
        let passes = device.load(config.clone(), &weights, precision)?;
        Ok(Self { config, device, folder: folder.to_owned(), passes, fingerprint: OnceLock::new() })
    }

    #[cfg(test)]
    pub(crate) fn of(config: Config, passes: Arc<dyn Passes>) -> Self {
        Self { config, device: Device::Cpu, folder: PathBuf::new(), passes, fingerprint: OnceLock::new() }
    }

    /// Of the files that decide its replies. They are read through the first time.
    pub fn fingerprint(&self) -> Result<&str, LoadError> {
        if let Some(known) = self.fingerprint.get() {
            return Ok(known);
        }
        let contents =
            Contents::read(model_files(&self.folder)?).map_err(|error| unusable(&self.folder, error))?;
        Ok(self.fingerprint.get_or_init(|| contents.digest()))
    }

    /// The most tokens in a sequence.
    pub fn window(&self) -> usize {
        self.config.max_positions
    }

    pub(crate) fn session(&self) -> Box<dyn Session> {
        Box::new(OnDevice(self.device, self.passes.clone().session()))
    }

    /// Of the scored tokens, in order. The sequences are packed into one batch, with no padding.
    pub fn log_probabilities(
        &self,
        adapter: Option<&Adapter>,
        sequences: &[&[Token]],
    ) -> Result<Vec<f32>, String> {
        self.check(adapter, sequences)?;
        Ok(self.device.work(|| self.passes.log_probabilities(adapter, sequences)))
    }

    /// A loss's gradient by the adapter's values. `slopes` gets the [log-probabilities](Self::log_probabilities)
    /// and gives the loss's derivative by each. It runs in the device's turn, so it must not use a model.
    pub fn gradient(
        &self,
        adapter: &Adapter,
        sequences: &[&[Token]],
        slopes: impl FnOnce(&[f32]) -> Vec<f32> + Send,
    ) -> Result<Vec<f32>, String> {
        self.check(Some(adapter), sequences)?;
        let checked = |scores: &[f32]| {
            let slopes = Some(slopes(scores)).filter(|slopes| slopes.len() == scores.len());
            slopes.ok_or_else(|| "the loss needs one slope for each scored token".to_owned())
        };
        self.device.work(|| self.passes.gradient(adapter, sequences, Box::new(checked)))
    }

    fn check(&self, adapter: Option<&Adapter>, sequences: &[&[Token]]) -> Result<(), String> {
        let Config { max_positions, vocab_size, .. } = self.config;
        adapter.map_or(Ok(()), |adapter| adapter.check(&self.config))?;
        for (number, tokens) in (1..).zip(sequences) {
            if tokens.first().is_none_or(|first| first.choice.is_some()) {
                return Err(format!("sequence {number} must open with a token that is not scored"));
            } else if tokens.len() > max_positions {
                return Err(format!("sequence {number} is longer than the model's {max_positions} tokens"));
            } else if let Some(Token { id, .. }) = tokens.iter().find(|token| token.id as usize >= vocab_size)
            {
                return Err(format!("sequence {number} has token {id}, which the model lacks"));
            }
        }
        let has_score = sequences.iter().copied().flatten().any(|token| token.choice.is_some());
        if has_score { Ok(()) } else { Err("no token is scored".into()) }
    }
}
