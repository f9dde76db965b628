//! What training changes, in f32 and in main memory: LoRA terms for every linear map of every layer,
//! or else every weight of the model.

pub(crate) mod peft;
pub(crate) mod whole;
mod wire;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Network;
use crate::config::{Config, Projection};
use whole::Layout;

/// One version of an adapter. It never changes: an update makes another.
pub struct Adapter {
    version: u64,
    form: Form,
    values: Vec<f32>,
}

#[derive(Clone)]
pub(crate) enum Form {
    LowRank {
        rank: usize,
        alpha: f32,
    },
    /// It takes the place of the network's weights.
    Whole(Arc<Layout>),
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
        Self::of(Form::LowRank { rank, alpha }, values)
    }

    fn of(form: Form, values: Vec<f32>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { version: NEXT.fetch_add(1, Ordering::Relaxed), form, values }
    }

    /// LoRA's are by layer, then by map: `down`, `[inputs, rank]`, and `up`, `[rank, outputs]`. A whole
    /// model's are by their tensors' names. Gradients are in this order too.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn updated(&self, change: impl FnOnce(&mut [f32])) -> Self {
        let mut values = self.values.clone();
        change(&mut values);
        Self::of(self.form.clone(), values)
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.form, Form::Whole(_))
    }

    /// Into a folder that exists: as PEFT saves an adapter of `base_model`, or as `transformers` saves a model.
    pub fn save(&self, folder: &Path, network: &Network, base_model: &str) -> std::io::Result<()> {
        match &self.form {
            &Form::LowRank { rank, alpha } => {
                let description = peft::Description { base_model: Some(base_model.to_owned()), rank, alpha };
                peft::save(folder, &description, &network.config, &self.values)
            }
            Form::Whole(layout) => whole::save(folder, &network.folder, layout, &self.values),
        }
    }

    /// Unique within the process.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub(crate) fn form(&self) -> &Form {
        &self.form
    }

    pub(crate) fn check(&self, config: &Config) -> Result<(), String> {
        let fits = match &self.form {
            Form::LowRank { rank, .. } => {
                self.values.len()
                    == shapes(config).map(|[outputs, inputs]| rank * (outputs + inputs)).sum::<usize>()
            }
            Form::Whole(layout) => layout.fits(config) && layout.size() == self.values.len(),
        };
        if fits { Ok(()) } else { Err("the adapter is for a model of another shape".into()) }
    }
}

fn shapes(config: &Config) -> impl Iterator<Item = [usize; 2]> {
    (0..config.layers).flat_map(|_| Projection::ALL.map(|projection| projection.shape(config)))
}
