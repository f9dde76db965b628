//! An adapter as bytes for another process of the same release: its rank, its alpha, and then its values.

use std::sync::Arc;

use super::full::ParamLayout;
use super::{Adapter, AdapterKind};
use crate::Network;
use crate::weights::{TensorSource, Weights};

impl Adapter {
    /// A full fine-tune is written with rank zero.
    pub fn to_bytes(&self) -> Vec<u8> {
        let header = match self.kind {
            AdapterKind::Lora { rank, alpha } => [rank as f32, alpha],
            AdapterKind::Full(_) => [0.0; 2],
        };
        header.iter().chain(&self.values).flat_map(|value| value.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8], network: &Network) -> Result<Self, String> {
        let mut numbers = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
        let (rank, alpha) = numbers.next().zip(numbers.next()).ok_or("the adapter is cut short")?;
        let kind = if rank > 0.0 {
            AdapterKind::Lora { rank: rank as usize, alpha }
        } else {
            let weights =
                Weights::open(&network.folder, &network.config).map_err(|error| error.to_string())?;
            AdapterKind::Full(Arc::new(ParamLayout::new(&network.config, |name| weights.has(name))))
        };
        let adapter = Self::with_values(kind, numbers.collect());
        adapter.check(&network.config).map(|()| adapter)
    }

    pub fn fingerprint(&self) -> String {
        blake3::hash(&self.to_bytes()).to_hex()[..16].to_owned()
    }
}
