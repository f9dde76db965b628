//! The trainable parameters, in f32 and in main memory: either LoRA weights for every projection of every
//! layer, or all the model's weights for a full fine-tune.

pub(crate) mod full;
pub(crate) mod peft;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Network;
use crate::config::{Config, Projection};
use full::ParamLayout;

/// One version of an adapter. It never changes: an update makes another.
pub struct Adapter {
    version: u64,
    pub(crate) kind: AdapterKind,
    values: Vec<f32>,
}

#[derive(Clone)]
pub(crate) enum AdapterKind {
    Lora {
        rank: usize,
        alpha: f32,
    },
    /// A full fine-tune takes the place of the network's weights.
    Full(Arc<ParamLayout>),
}

impl Adapter {
    /// Initialises LoRA as PEFT does: `lora_a` is random and `lora_b` is zero, so it changes nothing yet.
    pub fn new(network: &Network, rank: std::num::NonZeroUsize, alpha: f32, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut values = Vec::new();
        let rank = rank.get();
        for [outputs, inputs] in shapes(&network.config) {
            values.extend(kaiming_uniform(&mut random, inputs).take(inputs * rank));
            values.resize(values.len() + rank * outputs, 0.0);
        }
        Self::with_values(AdapterKind::Lora { rank, alpha }, values)
    }

    fn with_values(kind: AdapterKind, values: Vec<f32>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { version: NEXT.fetch_add(1, Ordering::Relaxed), kind, values }
    }

    /// LoRA's values are in order of layer and then of projection, each with `lora_a` `[inputs, rank]` before
    /// `lora_b` `[rank, outputs]`. A full fine-tune's are in order of tensor name. So are gradients.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn updated(&self, change: impl FnOnce(&mut [f32])) -> Self {
        let mut values = self.values.clone();
        change(&mut values);
        Self::with_values(self.kind.clone(), values)
    }

    pub fn is_full_fine_tune(&self) -> bool {
        matches!(self.kind, AdapterKind::Full(_))
    }

    /// Saves into an existing folder: LoRA in PEFT's format, and a full fine-tune in that of `transformers`.
    pub fn save(&self, folder: &Path, network: &Network, base_model: &str) -> std::io::Result<()> {
        match &self.kind {
            &AdapterKind::Lora { rank, alpha } => {
                let description = peft::PeftConfig { base_model: Some(base_model.to_owned()), rank, alpha };
                peft::save(folder, &description, &network.config, &self.values)
            }
            AdapterKind::Full(layout) => full::save(folder, &network.folder, layout, &self.values),
        }
    }

    /// The version is unique within the process.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), String> {
        let fits = match &self.kind {
            AdapterKind::Lora { rank, .. } => {
                self.values.len() == rank * shapes(config).flatten().sum::<usize>()
            }
            AdapterKind::Full(layout) => layout.fits(config) && layout.size() == self.values.len(),
        };
        if fits { Ok(()) } else { Err("the adapter is for a model of another shape".into()) }
    }
}

/// Yields initial weights as PyTorch draws them for a linear layer: uniformly within ±1/√`fan_in`.
pub(crate) fn kaiming_uniform(random: &mut fastrand::Rng, fan_in: usize) -> impl Iterator<Item = f32> {
    let bound = (fan_in as f32).sqrt().recip();
    std::iter::repeat_with(move || (2.0 * random.f32() - 1.0) * bound)
}

fn shapes(config: &Config) -> impl Iterator<Item = [usize; 2]> {
    (0..config.layers).flat_map(|_| Projection::ALL.map(|projection| projection.shape(config)))
}
