//! An adapter on its way to another process of the same release: its rank, its alpha, then its values.

use std::sync::Arc;

use super::whole::Layout;
use super::{Adapter, Form};
use crate::Network;
use crate::weights::{Tensors, Weights};

impl Adapter {
    /// A whole model has rank zero.
    pub fn to_bytes(&self) -> Vec<u8> {
        let head = match self.form {
            Form::LowRank { rank, alpha } => [rank as f32, alpha],
            Form::Whole(_) => [0.0; 2],
        };
        head.iter().chain(&self.values).flat_map(|value| value.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8], network: &Network) -> Result<Self, String> {
        let mut numbers = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        let (rank, alpha) = numbers.next().zip(numbers.next()).ok_or("the adapter is cut short")?;
        let form = if rank > 0.0 {
            Form::LowRank { rank: rank as usize, alpha }
        } else {
            let weights =
                Weights::open(&network.folder, &network.config).map_err(|error| error.to_string())?;
            Form::Whole(Arc::new(Layout::new(&network.config, |name| weights.has(name))))
        };
        let adapter = Self::of(form, numbers.collect());
        adapter.check(&network.config).map(|()| adapter)
    }

    pub fn fingerprint(&self) -> String {
        blake3::hash(&self.to_bytes()).to_hex()[..16].to_owned()
    }
}
