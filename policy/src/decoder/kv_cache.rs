//! The tensors of the paged KV cache, and attention over them.

use std::ops::Range;

use burn_tensor::backend::Backend;
use burn_tensor::{DType, IndexingUpdateOp, Int, Tensor};

use super::attention::{attend, causal_mask};
use super::{Decoder, Storage, cast, indices};
use crate::block_table::{BlockTable, PAGE_TOKENS};
use crate::config::Heads;
use crate::fused::FusedOps;
use crate::fused::attention::{self, KvPage, PagedSequence};

/// The most bytes of keys and values that one group gathers from its pages.
const MAX_GATHER_BYTES: usize = 256 << 20;

/// One sequence's rows of a batch. Its block table has already grown to hold them.
pub(super) struct SequenceRows<'a> {
    pub rows: Range<usize>,
    pub table: &'a BlockTable,
}

impl SequenceRows<'_> {
    pub fn positions(&self) -> Range<usize> {
        self.table.len() - self.rows.len()..self.table.len()
    }
}

/// One layer's keys and values.
pub(super) enum KvCache<B: Backend> {
    Tiles(Vec<KvPage>),
    /// The tensor is `[pages · PAGE_TOKENS, 2 · num_kv · head_dim]`, keys first, once there is a page.
    Dense(Option<Tensor<B, 2>>, DType),
}

/// The indices and masks that unfused attention needs. All the layers of a step share them.
pub(super) struct AttentionPlan<B: Backend> {
    new_slots: Tensor<B, 2, Int>, // [tokens, 1]
    groups: Vec<Group<B>>,
}

/// Neighbouring sequences with equally many new tokens, which attend as one batch.
struct Group<B: Backend> {
    rows: Range<usize>,
    slots: Tensor<B, 1, Int>, // [sequences · keys]
    mask: Tensor<B, 4>,       // [sequences, 1, group · tokens, keys]
}

impl<B: Backend> AttentionPlan<B> {
    pub fn new(decoder: &Decoder<B>, batch: &[SequenceRows]) -> Self {
        let Decoder { config, device, .. } = decoder;
        // Keys are padded to whole pages, so that a GPU meets few shapes.
        let padded_len = |batch: &[SequenceRows]| {
            batch.iter().map(|it| it.table.pages().len()).max().unwrap_or(1) * PAGE_TOKENS
        };
        let group = |batch: &[SequenceRows]| {
            let keys = padded_len(batch);
            // Padding repeats the sequence's own last key, since another sequence's keys might be NaN.
            let padded = |table| (0..keys).map(move |at| slot(table, at.min(table.len() - 1)));
            let past_lens: Vec<usize> = batch.iter().map(|it| it.positions().start).collect();
            Group {
                rows: batch[0].rows.start..batch[batch.len() - 1].rows.end,
                slots: indices(batch.iter().flat_map(|it| padded(it.table)), device),
                mask: causal_mask(&past_lens, batch[0].rows.len(), keys, config.heads, device),
            }
        };
        let key_bytes = 2 * config.heads.num_kv * config.heads.dim * size_of::<f32>();
        let same_length = batch.chunk_by(|a, b| a.rows.len() == b.rows.len());
        let groups = same_length
            .flat_map(|batch| batch.chunks((MAX_GATHER_BYTES / key_bytes / padded_len(batch)).max(1)));
        let new_slots = batch.iter().flat_map(|it| it.positions().map(|at| slot(it.table, at)));
        Self { new_slots: indices(new_slots, device).unsqueeze_dim(1), groups: groups.map(group).collect() }
    }
}

fn slot(table: &BlockTable, position: usize) -> usize {
    let (page, slot) = table.locate(position);
    page * PAGE_TOKENS + slot
}

impl<B: FusedOps> KvCache<B> {
    pub fn new(storage: Storage) -> Self {
        match storage {
            Storage::Tensors(dtype) => Self::Dense(None, dtype),
            Storage::Bf16Tiles | Storage::Int8Tiles => Self::Tiles(Vec::new()),
        }
    }

    pub fn page_bytes(&self, heads: Heads) -> usize {
        match self {
            Self::Tiles(_) => KvPage::bytes(heads),
            Self::Dense(_, dtype) => PAGE_TOKENS * 2 * heads.num_kv * heads.dim * dtype.size(),
        }
    }

    pub fn reserve(&mut self, pages: usize, heads: Heads, device: &B::Device) {
        match self {
            Self::Tiles(tiles) => tiles.resize_with(pages, KvPage::default),
            Self::Dense(rows, dtype) => {
                let held = rows.as_ref().map_or(0, |rows| rows.dims()[0]);
                if held < pages * PAGE_TOKENS {
                    // A quarter more is allocated, since growing copies the tensor.
                    let shape = [(pages + pages / 4) * PAGE_TOKENS - held, 2 * heads.num_kv * heads.dim];
                    let parts = rows.take().into_iter().chain([Tensor::zeros(shape, (device, *dtype))]);
                    *rows = Some(Tensor::cat(parts.collect(), 0));
                }
            }
        }
    }

    pub fn copy_page(&mut self, from: usize, to: usize) {
        let slots = |page: usize| page * PAGE_TOKENS..(page + 1) * PAGE_TOKENS;
        match self {
            Self::Tiles(pages) => pages[to] = pages[from].clone(),
            Self::Dense(rows, _) => {
                *rows = rows.take().map(|rows| {
                    // A slice would be a view, and a tensor with a view cannot be changed in place.
                    let page = rows.clone().select(0, indices(slots(from), &rows.device()));
                    rows.slice_assign(slots(to), page)
                });
            }
        }
    }

    /// Stores the new keys and values, and returns the attention's output, `[tokens, num_q · head_dim]`.
    pub fn attend(
        &mut self,
        [queries, keys, values]: [Tensor<B, 2>; 3],
        batch: &[SequenceRows],
        plan: Option<&AttentionPlan<B>>,
        heads: Heads,
    ) -> Tensor<B, 2> {
        let width = heads.num_kv * heads.dim;
        match self {
            Self::Tiles(pages) => {
                let [keys, values] = [keys, values].map(B::matrix);
                let slots = batch.iter().flat_map(|it| it.positions().map(|at| it.table.locate(at)));
                let tokens = keys.values().chunks(width).zip(values.values().chunks(width));
                for ((page, slot), (keys, values)) in slots.zip(tokens) {
                    pages[page].write(slot, keys, values, heads.dim);
                }
                let paged = |it: &SequenceRows| PagedSequence {
                    rows: it.rows.clone(),
                    past: it.positions().start,
                    pages: it.table.pages().map(|page| &pages[page]).collect(),
                };
                let sequences: Vec<PagedSequence> = batch.iter().map(paged).collect();
                let device = queries.device();
                B::tensor(attention::attend(&B::matrix(queries), &sequences, heads), &device)
            }
            Self::Dense(held, dtype) => {
                let new = cast(Tensor::cat(vec![keys, values], 1), *dtype);
                let (rows, plan) = held.take().zip(plan).expect("pages were reserved and a plan was made");
                let rows = rows.scatter_nd(plan.new_slots.clone(), new, IndexingUpdateOp::Assign);
                let attend_group = |group: &Group<B>| {
                    let gathered = cast(rows.clone().select(0, group.slots.clone()), DType::F32);
                    let [keys, values] = [0, width].map(|start| gathered.clone().narrow(1, start, width));
                    let queries = queries.clone().slice(group.rows.clone());
                    attend([queries, keys, values], group.mask.clone(), heads)
                };
                let attended = Tensor::cat(plan.groups.iter().map(attend_group).collect(), 0);
                *held = Some(rows);
                attended
            }
        }
    }
}
