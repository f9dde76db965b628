//! The keys and values in a session's pages, and attention over them.

use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{DType, IndexingUpdateOp, Int, Tensor};

use super::attention::{attend, causal_mask};
use super::{Decoder, Storage, cast, indices};
use crate::config::Heads;
use crate::fused::Fusing;
use crate::fused::attention::{self, Page, Span};
use crate::memory::{Memory, PAGE_TOKENS};

/// The most keys and values that one group copies out of their pages.
const GATHERED_BYTES: usize = 256 << 20;

/// A sequence's rows of a batch, for which its memory has already grown.
pub(super) struct Share<'a> {
    pub rows: Range<usize>,
    pub memory: &'a Memory,
}

impl Share<'_> {
    pub fn positions(&self) -> Range<usize> {
        self.memory.len() - self.rows.len()..self.memory.len()
    }
}

/// One layer's.
pub(super) enum Store<B: Backend> {
    Tiles(Vec<Page>),
    /// A row for each slot of each page: its keys, then its values. `None` until there is a page.
    Rows(Option<Tensor<B, 2>>, DType),
}

/// What a step's attention needs on the device, unless it is fused.
pub(super) struct Plan<B: Backend> {
    /// A column of the new tokens' slots.
    new_slots: Tensor<B, 2, Int>,
    groups: Vec<Group<B>>,
}

/// Neighbouring sequences with equally many new tokens, which attend in one go.
struct Group<B: Backend> {
    rows: Range<usize>,
    slots: Tensor<B, 1, Int>,
    mask: Tensor<B, 4>,
}

impl<B: Backend> Plan<B> {
    pub fn new(decoder: &Decoder<B>, shares: &[Share]) -> Self {
        let Decoder { config, device, .. } = decoder;
        // Whole pages, so that a GPU meets few shapes.
        let keys_in = |shares: &[Share]| {
            shares.iter().map(|share| share.memory.pages().len()).max().unwrap_or(1) * PAGE_TOKENS
        };
        let group = |shares: &[Share]| {
            let keys = keys_in(shares);
            // Masked keys are the sequence's own, since another's might not be numbers.
            let slots = shares
                .iter()
                .flat_map(|Share { memory, .. }| (0..keys).map(|at| slot(memory, at.min(memory.len() - 1))));
            let pasts: Vec<usize> = shares.iter().map(|share| share.positions().start).collect();
            Group {
                rows: shares[0].rows.start..shares[shares.len() - 1].rows.end,
                slots: indices(slots, device),
                mask: causal_mask(&pasts, shares[0].rows.len(), keys, config.heads, device),
            }
        };
        let key_bytes = 2 * config.heads.keys * config.heads.size * size_of::<f32>();
        let alike = shares.chunk_by(|a, b| a.rows.len() == b.rows.len());
        let groups =
            alike.flat_map(|shares| shares.chunks((GATHERED_BYTES / key_bytes / keys_in(shares)).max(1)));
        let new_slots = shares.iter().flat_map(|share| share.positions().map(|at| slot(share.memory, at)));
        Self { new_slots: indices(new_slots, device).unsqueeze_dim(1), groups: groups.map(group).collect() }
    }
}

fn slot(memory: &Memory, position: usize) -> usize {
    let (page, slot) = memory.place(position);
    page * PAGE_TOKENS + slot
}

impl<B: Fusing> Store<B> {
    pub fn new(storage: Storage) -> Self {
        match storage {
            Storage::Tensors(kind) => Self::Rows(None, kind),
            Storage::Bf16Tiles | Storage::Int8Tiles => Self::Tiles(Vec::new()),
        }
    }

    pub fn page_bytes(&self, heads: Heads) -> usize {
        match self {
            Self::Tiles(_) => Page::bytes(heads),
            Self::Rows(_, kind) => PAGE_TOKENS * 2 * heads.keys * heads.size * kind.size(),
        }
    }

    pub fn make_room(&mut self, pages: usize, heads: Heads, device: &B::Device) {
        match self {
            Self::Tiles(tiles) => tiles.resize_with(pages, Page::default),
            Self::Rows(rows, kind) => {
                let held = rows.as_ref().map_or(0, |rows| rows.dims()[0]);
                if held < pages * PAGE_TOKENS {
                    // A quarter to spare, since growing copies.
                    let shape = [(pages + pages / 4) * PAGE_TOKENS - held, 2 * heads.keys * heads.size];
                    let parts = rows.take().into_iter().chain([Tensor::zeros(shape, (device, *kind))]);
                    *rows = Some(Tensor::cat(parts.collect(), 0));
                }
            }
        }
    }

    pub fn copy(&mut self, from: usize, to: usize) {
        let slots = |page: usize| page * PAGE_TOKENS..(page + 1) * PAGE_TOKENS;
        match self {
            Self::Tiles(pages) => pages[to] = pages[from].clone(),
            Self::Rows(rows, _) => {
                *rows = rows.take().map(|rows| {
                    // A slice would be a view, and a tensor with a view cannot be changed in place.
                    let page = rows.clone().select(0, indices(slots(from), &rows.device()));
                    rows.slice_assign(slots(to), page)
                });
            }
        }
    }

    /// Stores the keys and values, and gives what the queries make of them and of the earlier ones.
    pub fn attend(
        &mut self,
        [queries, keys, values]: [Tensor<B, 2>; 3],
        shares: &[Share],
        plan: Option<&Plan<B>>,
        heads: Heads,
    ) -> Tensor<B, 2> {
        let (device, width) = (queries.device(), heads.keys * heads.size);
        match self {
            Self::Tiles(pages) => {
                let [keys, values] = [keys, values].map(B::matrix);
                let places =
                    shares.iter().flat_map(|share| share.positions().map(|at| share.memory.place(at)));
                for ((page, slot), (keys, values)) in
                    places.zip(keys.values().chunks(width).zip(values.values().chunks(width)))
                {
                    pages[page].write(slot, keys, values, heads.size);
                }
                let span = |share: &Share| Span {
                    rows: share.rows.clone(),
                    past: share.positions().start,
                    pages: share.memory.pages().map(|page| &pages[page]).collect(),
                };
                let spans: Vec<Span> = shares.iter().map(span).collect();
                B::tensor(attention::attend(&B::matrix(queries), &spans, heads), &device)
            }
            Self::Rows(held, kind) => {
                let new = cast(Tensor::cat(vec![keys, values], 1), *kind);
                let (rows, plan) = held.take().zip(plan).expect("room and a plan were made");
                let rows = rows.scatter_nd(plan.new_slots.clone(), new, IndexingUpdateOp::Assign);
                let of_group = |group: &Group<B>| {
                    let seen = cast(rows.clone().select(0, group.slots.clone()), DType::F32);
                    let [keys, values] = [0, width].map(|start| seen.clone().narrow(1, start, width));
                    attend(
                        [queries.clone().slice(group.rows.clone()), keys, values],
                        group.mask.clone(),
                        heads,
                    )
                };
                let attended = Tensor::cat(plan.groups.iter().map(of_group).collect(), 0);
                *held = Some(rows);
                attended
            }
        }
    }
}
