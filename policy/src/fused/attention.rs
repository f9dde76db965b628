//! Causal grouped-query attention over pages of keys and values in bf16.
//!
//! A query's result depends only on the keys up to its own, so it is the same to the last bit
//! whether those were run with it, a token at a time, or for another sequence.

use std::ops::Range;

use rayon::prelude::*;

use super::{Matrix, Operation};
use crate::config::Heads;
use crate::kernel::bf16::{self, Row, Tile};
use crate::kernel::product::TileFormat;
use crate::kernel::softmax::{self, SoftmaxStats};
use crate::kernel::{Lanes, SIDE, Sums, lanes};

/// How many query rows one task multiplies with each page.
const TASK_ROWS: usize = 24;

/// The keys and values of [`SIDE`] tokens in one layer. Each KV head has its key tiles, in which a token is
/// an output, and then its value tiles, in which a token is an input.
#[derive(Clone, Default)]
pub(crate) struct KvPage(Vec<Tile>);

impl KvPage {
    pub fn bytes(heads: Heads) -> usize {
        2 * heads.num_kv * heads.dim.div_ceil(SIDE) * size_of::<Tile>()
    }

    /// Writing the first slot clears the page.
    pub fn write(&mut self, slot: usize, keys: &[f32], values: &[f32], head_dim: usize) {
        let depth = head_dim.div_ceil(SIDE);
        if slot == 0 {
            self.0.clear();
            self.0.resize(2 * depth * keys.len() / head_dim, Tile::ZERO);
        }
        let heads = keys.chunks(head_dim).zip(values.chunks(head_dim));
        for (tiles, (key, value)) in self.0.chunks_mut(2 * depth).zip(heads) {
            bf16::set_output(&mut tiles[..depth], slot, key);
            bf16::set_input(&mut tiles[depth..], slot, value);
        }
    }
}

/// Writes some rows of `[tokens, heads · head_dim]` keys and values into new pages.
pub(super) fn paged(keys: &Matrix, values: &Matrix, rows: &Range<usize>, head_dim: usize) -> Vec<KvPage> {
    let (width, part) = (keys.width(), rows.start * keys.width()..rows.end * keys.width());
    let page = |(keys, values): (&[f32], &[f32])| {
        let mut page = KvPage::default();
        for (slot, (keys, values)) in keys.chunks(width).zip(values.chunks(width)).enumerate() {
            page.write(slot, keys, values, head_dim);
        }
        page
    };
    let keys = keys.values()[part.clone()].par_chunks(SIDE * width);
    keys.zip(values.values()[part].par_chunks(SIDE * width)).map(page).collect()
}

/// One head's tiles in a run of pages.
pub(super) struct Head<'a, P> {
    pub pages: &'a [P],
    pub index: usize,
    pub size: usize,
}

impl<P: std::borrow::Borrow<KvPage>> Head<'_, P> {
    fn depth(&self) -> usize {
        self.size.div_ceil(SIDE)
    }

    /// Yields one tile of each page, with the same tile of the next page to prefetch.
    fn tiles(&self, part: usize) -> impl Iterator<Item = (&Tile, &Tile)> {
        let tile = move |page: usize| {
            &self.pages[page.min(self.pages.len() - 1)].borrow().0[2 * self.depth() * self.index + part]
        };
        (0..self.pages.len()).map(move |page| (tile(page), tile(page + 1)))
    }

    /// Returns each row's dot product with each key, as `[pages, rows, SIDE]`.
    pub fn scores(&self, rows: &[Row]) -> Sums {
        let count = rows.len() / self.depth();
        let mut scores = Sums::new(self.pages.len() * count);
        for (part, rows) in rows.chunks(count).enumerate() {
            for ((tile, next), scores) in self.tiles(part).zip(scores.chunks_mut(count)) {
                tile.multiply(next, rows, scores);
            }
        }
        scores
    }

    /// Adds the values, under `[pages, rows, SIDE]` weights, to sums laid out as in [`HeadRows::rows`].
    pub fn add_values(&self, weights: &[Lanes], sums: &mut [Lanes]) {
        let (weights, count) = (bf16::rows(weights), sums.len() / self.depth());
        for (part, sums) in sums.chunks_mut(count).enumerate() {
            for ((tile, next), weights) in self.tiles(self.depth() + part).zip(weights.chunks(count)) {
                tile.multiply(next, weights, sums);
            }
        }
    }
}

/// Some heads of some tokens, as row numbers in a matrix that is read as `[tokens · heads, head_dim]`.
pub(super) struct HeadRows {
    pub heads: Vec<usize>,
    pub size: usize,
}

impl HeadRows {
    fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let part = move |start: usize| {
            self.heads
                .iter()
                .map(move |head| head * self.size + start..head * self.size + self.size.min(start + SIDE))
        };
        (0..self.size).step_by(SIDE).flat_map(part)
    }

    /// Gathers the heads in bf16, as `[tiles of head_dim, heads, SIDE]`.
    pub fn rows(&self, matrix: &Matrix) -> Vec<Row> {
        let (values, mut rows) = (matrix.values(), self.zeros());
        self.parts().zip(rows.iter_mut()).for_each(|(part, row)| *row = lanes(&values[part]));
        bf16::rows(&rows)
    }

    pub fn zeros(&self) -> Sums {
        Sums::new(self.heads.len() * self.size.div_ceil(SIDE))
    }

    pub fn write(&self, rows: &[Lanes], matrix: &mut [f32]) {
        for (part, row) in self.parts().zip(rows) {
            matrix[part.clone()].copy_from_slice(&row[..part.len()]);
        }
    }
}

/// Some queries of one sequence that share a KV head.
pub(super) struct Task {
    pub head_rows: HeadRows,
    pub kv_head: usize,
    /// How many keys each query attends to.
    pub visible: Vec<usize>,
}

impl Task {
    /// Makes the tasks for the queries in `rows`, which follow `past` tokens of their sequence.
    pub fn all(rows: Range<usize>, past: usize, heads: Heads) -> impl Iterator<Item = Self> {
        let (group, Range { start, end }) = (heads.group(), rows);
        let tokens = (TASK_ROWS / group).max(1);
        (0..heads.num_kv).flat_map(move |kv_head| {
            (start..end).step_by(tokens).map(move |first| {
                let queries =
                    (first..end.min(first + tokens)).flat_map(|row| (0..group).map(move |at| (row, at)));
                let (head_rows, visible) = queries
                    .map(|(row, at)| (row * heads.num_q + kv_head * group + at, past + row - start + 1))
                    .unzip();
                Self { head_rows: HeadRows { heads: head_rows, size: heads.dim }, kv_head, visible }
            })
        })
    }

    pub fn head<'a, P>(&self, pages: &'a [P]) -> Head<'a, P> {
        let visible = self.visible[self.visible.len() - 1];
        Head { pages: &pages[..visible.div_ceil(SIDE)], index: self.kv_head, size: self.head_rows.size }
    }

    pub fn exp_scores(
        &self,
        queries: &Matrix,
        pages: &[impl std::borrow::Borrow<KvPage>],
        scale: f32,
    ) -> (Sums, Vec<SoftmaxStats>) {
        let mut weights = self.head(pages).scores(&self.head_rows.rows(queries));
        let stats = softmax::exp_scores(&mut weights, &self.visible, scale);
        (weights, stats)
    }
}

/// One sequence's rows of a batch. Its pages hold the `past` tokens and these.
pub(crate) struct PagedSequence<'a> {
    pub rows: Range<usize>,
    pub past: usize,
    pub pages: Vec<&'a KvPage>,
}

pub(crate) fn attend(queries: &Matrix, sequences: &[PagedSequence], heads: Heads) -> Matrix {
    let tasks = sequences
        .iter()
        .flat_map(|seq| Task::all(seq.rows.clone(), seq.past, heads).map(move |task| (seq, task)));
    let tasks: Vec<_> = tasks.collect();
    let run = |(seq, task): &(&PagedSequence, Task)| {
        let (weights, stats) = task.exp_scores(queries, &seq.pages, heads.scale());
        let mut outputs = task.head_rows.zeros();
        task.head(&seq.pages).add_values(&weights, &mut outputs);
        for (row, stats) in outputs.iter_mut().zip(stats.iter().cycle()) {
            let inv_sum = stats.sum.recip();
            row.iter_mut().for_each(|value| *value *= inv_sum);
        }
        outputs
    };
    // Later queries see more keys, so tasks are handed out a few at a time.
    let outputs: Vec<_> = tasks.par_iter().with_max_len(4).map(run).collect();
    let mut output = vec![0.0; queries.values().len()];
    tasks.iter().zip(outputs).for_each(|((_, task), outputs)| task.head_rows.write(&outputs, &mut output));
    Matrix::new(output, queries.width())
}

/// Attention over `[queries, keys, values]` of whole sequences that are packed one after another.
pub(crate) struct PackedAttention {
    pub sequences: Vec<Range<usize>>,
    pub heads: Heads,
}

impl Operation<3> for PackedAttention {
    type Saved = [Matrix; 3];

    fn save(&self, inputs: &[Matrix; 3]) -> [Matrix; 3] {
        inputs.clone()
    }

    fn forward(&self, [queries, keys, values]: [Matrix; 3]) -> Matrix {
        let pages: Vec<_> =
            self.sequences.par_iter().map(|rows| paged(&keys, &values, rows, self.heads.dim)).collect();
        let batch = self.sequences.iter().zip(&pages);
        let batch = batch.map(|(rows, pages)| PagedSequence {
            rows: rows.clone(),
            past: 0,
            pages: pages.iter().collect(),
        });
        attend(&queries, &batch.collect::<Vec<_>>(), self.heads)
    }

    fn backward(&self, inputs: [Matrix; 3], gradient: Matrix) -> [Matrix; 3] {
        let mut gradients =
            inputs.each_ref().map(|input| Matrix::new(vec![0.0; input.values().len()], input.width()));
        for rows in &self.sequences {
            super::attention_backward::backward(&inputs, &gradient, rows, self.heads, &mut gradients);
        }
        gradients
    }
}
