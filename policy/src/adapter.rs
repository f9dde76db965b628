//! LoRA weights for every linear map of every layer, in f32 and in main memory.

pub(crate) mod peft;

use std::sync::atomic::{AtomicU64, Ordering};

use crate::Network;
use crate::config::{Config, Projection};

/// One version of an adapter. It never changes: an update makes another.
pub struct Adapter {
    version: u64,
    rank: usize,
    alpha: f32,
    values: Vec<f32>,
}

impl Adapter {
    /// It changes nothing until it is trained: `down` is drawn as PEFT draws it, and `up` is zero.
    pub fn new(network: &Network, rank: std::num::NonZeroUsize, alpha: f32, seed: u64) -> Self {
        let (mut random, mut values, rank) = (fastrand::Rng::with_seed(seed), Vec::new(), rank.get());
        for [outputs, inputs] in shapes(&network.config) {
            let bound = (inputs as f32).sqrt().recip();
            values.extend((0..inputs * rank).map(|_| (2.0 * random.f32() - 1.0) * bound));
            values.resize(values.len() + rank * outputs, 0.0);
        }
        Self { version: next_version(), rank, alpha, values }
    }

    /// By layer, then by map: `down`, `[inputs, rank]`, and `up`, `[rank, outputs]`. Gradients are in this order too.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn updated(&self, change: impl FnOnce(&mut [f32])) -> Self {
        let mut values = self.values.clone();
        change(&mut values);
        Self { version: next_version(), values, ..*self }
    }

    /// Unique within the process.
    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn scale(&self) -> f32 {
        self.alpha / self.rank as f32
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), String> {
        let size: usize = shapes(config).map(|[outputs, inputs]| self.rank * (outputs + inputs)).sum();
        if size == self.values.len() {
            Ok(())
        } else {
            Err("the adapter is for a model of another shape".into())
        }
    }
}

fn next_version() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn shapes(config: &Config) -> impl Iterator<Item = [usize; 2]> {
    (0..config.layers).flat_map(|_| Projection::ALL.map(|projection| projection.shape(config)))
}
