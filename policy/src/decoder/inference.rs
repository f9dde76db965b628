//! The forward pass over the next tokens of many sequences, each with its own adapter or none.

use std::ops::Range;
use std::sync::{Arc, Weak};

use burn_tensor::backend::Backend;

use super::kv_cache::{AttentionPlan, KvCache, SequenceRows};
use super::rotary::RotaryEmbedding;
use super::{Decoder, DeviceAdapter, indices, into_values};
use crate::block_table::PageAllocator;
use crate::fused::FusedOps;
use crate::network::{BatchItem, Session};
use crate::{Adapter, Device};

pub(super) struct InferenceSession<B: Backend> {
    decoder: Arc<Decoder<B>>,
    device: Device,
    allocator: PageAllocator,
    kv_caches: Vec<KvCache<B>>,
    /// An adapter stays on the device for as long as anyone holds it.
    adapters: Vec<(Weak<Adapter>, DeviceAdapter<B>)>,
}

impl<B: FusedOps> InferenceSession<B> {
    pub fn new(decoder: Arc<Decoder<B>>, device: Device) -> Self {
        let kv_caches = decoder.layers.iter().map(|_| KvCache::new(decoder.storage)).collect();
        Self { decoder, device, allocator: PageAllocator::default(), kv_caches, adapters: Vec::new() }
    }

    fn allocate_pages(&mut self, items: &mut [BatchItem]) {
        let grow = |item: &mut BatchItem| item.block_table.grow(item.tokens.len(), &mut self.allocator);
        let copies: Vec<_> = items.iter_mut().filter_map(grow).collect();
        for kv_cache in &mut self.kv_caches {
            kv_cache.reserve(self.allocator.num_pages, self.decoder.config.heads, &self.decoder.device);
            copies.iter().for_each(|&(from, to)| kv_cache.copy_page(from, to));
        }
    }

    /// Returns the adapter's index among those on the device, after uploading it if it is new.
    fn upload(&mut self, adapter: &Arc<Adapter>) -> usize {
        let known = self.adapters.iter().position(|(known, _)| known.as_ptr() == Arc::as_ptr(adapter));
        known.unwrap_or_else(|| {
            self.adapters.push((Arc::downgrade(adapter), self.decoder.upload(adapter)));
            self.adapters.len() - 1
        })
    }

    /// Runs items that share their base weights, and so differ at most in their LoRA weights.
    fn forward(&mut self, items: &[BatchItem]) -> Vec<f32> {
        self.adapters.retain(|(adapter, _)| adapter.strong_count() > 0);
        let adapters = Vec::from_iter(items.iter().map(|item| item.adapter.map(|it| self.upload(it))));
        let full = adapters[0].and_then(|adapter| self.adapters[adapter].1.full.as_ref());
        let decoder = full.unwrap_or(&self.decoder);
        let mut batch: Vec<SequenceRows> = Vec::new();
        let mut logit_rows = Vec::new();
        for item in items {
            let start = batch.last().map_or(0, |last| last.rows.end);
            let end = start + item.tokens.len();
            batch.push(SequenceRows { rows: start..end, table: item.block_table });
            logit_rows.extend(end - item.num_logits..end);
        }
        let rope = RotaryEmbedding::new(decoder, batch.iter().flat_map(SequenceRows::positions));
        let plan = (!decoder.storage.is_fused()).then(|| AttentionPlan::new(decoder, &batch));
        let mut ranges = adapter_ranges(&adapters, items.iter().map(|item| item.tokens.len()));

        // 1. Embed the tokens.
        let ids = items.iter().flat_map(|item| item.tokens).copied();
        let mut hidden = decoder.embed_tokens.embed(ids, &decoder.device); // [tokens, hidden_size]
        for (index, (layer, kv_cache)) in decoder.layers.iter().zip(&mut self.kv_caches).enumerate() {
            let lora = |ranges: &[(Range<usize>, usize)]| -> Vec<_> {
                let weights = |adapter: usize| self.adapters[adapter].1.lora.get(index);
                ranges.iter().filter_map(|(rows, adapter)| Some((rows.clone(), weights(*adapter)?))).collect()
            };
            // 2 and 3. Make queries, keys and values, and attend over the KV cache.
            let qkv = layer.project_qkv(hidden.clone(), &rope, &lora(&ranges));
            let mut attended = kv_cache.attend(qkv, &batch, plan.as_ref(), decoder.config.heads);
            // Once the last layer's keys and values are stored, only the rows that need logits matter.
            if index + 1 == decoder.layers.len() {
                if logit_rows.is_empty() {
                    return Vec::new();
                }
                let rows = indices::<B>(logit_rows.iter().copied(), &decoder.device);
                hidden = hidden.select(0, rows.clone());
                attended = attended.select(0, rows);
                ranges = adapter_ranges(&adapters, items.iter().map(|item| item.num_logits));
            }
            // 4. Add the attention's output and the MLP's.
            hidden = layer.output_and_mlp(hidden, attended, &lora(&ranges));
        }
        // 5. Compute the logits.
        into_values(decoder.lm_head.forward(decoder.norm.forward(hidden))) // [logit_rows, vocab_size]
    }
}

/// Returns each range of rows that has an adapter, with that adapter's index. Neighbouring ranges are merged.
fn adapter_ranges(
    adapters: &[Option<usize>],
    lens: impl Iterator<Item = usize>,
) -> Vec<(Range<usize>, usize)> {
    let mut ranges: Vec<(Range<usize>, usize)> = Vec::new();
    let mut start = 0;
    for (&adapter, len) in adapters.iter().zip(lens).filter(|(_, len)| *len > 0) {
        match (ranges.last_mut(), adapter) {
            (Some((last, owner)), Some(adapter)) if *owner == adapter && last.end == start => last.end += len,
            (_, Some(adapter)) => ranges.push((start..start + len, adapter)),
            (_, None) => {}
        }
        start += len;
    }
    ranges
}

impl<B: FusedOps> Session for InferenceSession<B> {
    fn run(&mut self, items: &mut [BatchItem]) -> Vec<f32> {
        self.device.run_exclusive(|| {
            self.allocate_pages(items);
            let base =
                |item: &BatchItem| item.adapter.filter(|it| it.is_full_fine_tune()).map(|it| it.version());
            let logits = items.chunk_by(|a, b| base(a) == base(b)).map(|items| self.forward(items));
            logits.reduce(|first, next| [first, next].concat()).unwrap_or_default()
        })
    }

    fn page_bytes(&self) -> usize {
        self.kv_caches.iter().map(|kv_cache| kv_cache.page_bytes(self.decoder.config.heads)).sum()
    }

    fn pages_in_use(&self) -> usize {
        self.allocator.in_use()
    }
}
