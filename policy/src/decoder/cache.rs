//! The keys and values of the tokens that a sequence has seen.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

/// Decoding joins new tokens to the last span while it is short. Joining copies, so it stops there.
const GROWING_SPAN: usize = 96;

/// Tensors are shared and never changed, so a clone costs almost nothing, and sequences that
/// start from one prefix hold it once between them.
#[derive(Clone)]
pub(crate) struct KvCache<B: Backend> {
    layers: Vec<Vec<Span<B>>>,
}

/// Each is `[kv_heads, tokens, head_dim]`.
#[derive(Clone)]
pub(super) struct Span<B: Backend> {
    pub keys: Tensor<B, 3>,
    pub values: Tensor<B, 3>,
}

impl<B: Backend> Span<B> {
    pub fn len(&self) -> usize {
        self.keys.dims()[1]
    }
}

impl<B: Backend> KvCache<B> {
    pub fn new(layers: usize) -> Self {
        Self { layers: vec![Vec::new(); layers] }
    }

    pub fn len(&self) -> usize {
        self.layers[0].iter().map(Span::len).sum()
    }

    /// Adds a span to a layer, and gives all of that layer's spans.
    pub(super) fn extend(&mut self, layer: usize, new: Span<B>) -> &[Span<B>] {
        let spans = &mut self.layers[layer];
        let joined = match spans.pop_if(|last| last.len() + new.len() <= GROWING_SPAN) {
            Some(last) => Span {
                keys: Tensor::cat(vec![last.keys, new.keys], 1),
                values: Tensor::cat(vec![last.values, new.values], 1),
            },
            None => new,
        };
        spans.push(joined);
        spans
    }
}
