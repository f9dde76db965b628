//! Causal grouped-query attention over pages of keys and values in bf16.
//!
//! A query's result depends only on the keys up to its own, so it is the same to the last bit
//! whether those were run with it, a token at a time, or for another sequence.

use std::ops::Range;

use rayon::prelude::*;

use super::{Matrix, Operation};
use crate::config::Heads;
use crate::kernel::bf16::{self, Row, Tile};
use crate::kernel::product::Format;
use crate::kernel::softmax::{self, Total};
use crate::kernel::{Lanes, SIDE, Sums, lanes};

/// Queries that go over a page together.
const TASK_ROWS: usize = 24;

/// [`SIDE`] tokens of one layer. Each head has its keys' tiles, with a token for an output, and
/// then its values', with a token for an input.
#[derive(Clone, Default)]
pub(crate) struct Page(Vec<Tile>);

impl Page {
    pub fn bytes(heads: Heads) -> usize {
        2 * heads.keys * heads.size.div_ceil(SIDE) * size_of::<Tile>()
    }

    /// Writing the first slot clears the page.
    pub fn write(&mut self, slot: usize, keys: &[f32], values: &[f32], head_size: usize) {
        let depth = head_size.div_ceil(SIDE);
        if slot == 0 {
            self.0.clear();
            self.0.resize(2 * depth * keys.len() / head_size, Tile::ZERO);
        }
        let heads = keys.chunks(head_size).zip(values.chunks(head_size));
        for (tiles, (key, value)) in self.0.chunks_mut(2 * depth).zip(heads) {
            bf16::set_output(&mut tiles[..depth], slot, key);
            bf16::set_input(&mut tiles[depth..], slot, value);
        }
    }
}

/// Some rows of two matrices, as keys and as values.
pub(super) fn paged(keys: &Matrix, values: &Matrix, rows: &Range<usize>, head_size: usize) -> Vec<Page> {
    let (width, part) = (keys.width(), rows.start * keys.width()..rows.end * keys.width());
    let page = |(keys, values): (&[f32], &[f32])| {
        let mut page = Page::default();
        for (slot, (keys, values)) in keys.chunks(width).zip(values.chunks(width)).enumerate() {
            page.write(slot, keys, values, head_size);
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

impl<P: std::borrow::Borrow<Page>> Head<'_, P> {
    fn depth(&self) -> usize {
        self.size.div_ceil(SIDE)
    }

    /// A tile of each page, with the same tile of the next.
    fn tiles(&self, part: usize) -> impl Iterator<Item = (&Tile, &Tile)> {
        let tile = move |page: usize| {
            &self.pages[page.min(self.pages.len() - 1)].borrow().0[2 * self.depth() * self.index + part]
        };
        (0..self.pages.len()).map(move |page| (tile(page), tile(page + 1)))
    }

    /// Each row's product with each key, by page.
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

    /// Adds the values, weighted, to sums that are laid out as [`Places::rows`].
    pub fn mix(&self, weights: &[Lanes], sums: &mut [Lanes]) {
        let (weights, count) = (bf16::rows(weights), sums.len() / self.depth());
        for (part, sums) in sums.chunks_mut(count).enumerate() {
            for ((tile, next), weights) in self.tiles(self.depth() + part).zip(weights.chunks(count)) {
                tile.multiply(next, weights, sums);
            }
        }
    }
}

/// Some heads of some tokens, by their number in a matrix that is read as a row for each head.
pub(super) struct Places {
    pub heads: Vec<usize>,
    pub size: usize,
}

impl Places {
    fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let part = move |start: usize| {
            self.heads
                .iter()
                .map(move |head| head * self.size + start..head * self.size + self.size.min(start + SIDE))
        };
        (0..self.size).step_by(SIDE).flat_map(part)
    }

    /// By tile, then by head.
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

/// Queries of one sequence that share a key head.
pub(super) struct Task {
    pub places: Places,
    pub key_head: usize,
    /// How many keys each sees.
    pub seen: Vec<usize>,
}

impl Task {
    /// For the queries in `rows`, which follow `past` tokens of their sequence.
    pub fn all(rows: Range<usize>, past: usize, heads: Heads) -> impl Iterator<Item = Self> {
        let (group, Range { start, end }) = (heads.group(), rows);
        let tokens = (TASK_ROWS / group).max(1);
        (0..heads.keys).flat_map(move |key_head| {
            (start..end).step_by(tokens).map(move |first| {
                let queries =
                    (first..end.min(first + tokens)).flat_map(|row| (0..group).map(move |at| (row, at)));
                let (places, seen) = queries
                    .map(|(row, at)| (row * heads.queries + key_head * group + at, past + row - start + 1))
                    .unzip();
                Self { places: Places { heads: places, size: heads.size }, key_head, seen }
            })
        })
    }

    pub fn head<'a, P>(&self, pages: &'a [P]) -> Head<'a, P> {
        let seen = self.seen[self.seen.len() - 1];
        Head { pages: &pages[..seen.div_ceil(SIDE)], index: self.key_head, size: self.places.size }
    }

    pub fn weights(
        &self,
        queries: &Matrix,
        pages: &[impl std::borrow::Borrow<Page>],
        scale: f32,
    ) -> (Sums, Vec<Total>) {
        let mut weights = self.head(pages).scores(&self.places.rows(queries));
        let totals = softmax::weigh_scores(&mut weights, &self.seen, scale);
        (weights, totals)
    }
}

/// A sequence's rows of a batch. Its pages hold the `past` tokens and these.
pub(crate) struct Span<'a> {
    pub rows: Range<usize>,
    pub past: usize,
    pub pages: Vec<&'a Page>,
}

pub(crate) fn attend(queries: &Matrix, spans: &[Span], heads: Heads) -> Matrix {
    let tasks = spans
        .iter()
        .flat_map(|span| Task::all(span.rows.clone(), span.past, heads).map(move |task| (span, task)));
    let tasks: Vec<_> = tasks.collect();
    let mix = |(span, task): &(&Span, Task)| {
        let (weights, totals) = task.weights(queries, &span.pages, heads.scale());
        let mut mixed = task.places.zeros();
        task.head(&span.pages).mix(&weights, &mut mixed);
        for (row, total) in mixed.iter_mut().zip(totals.iter().cycle()) {
            let share = total.sum.recip();
            row.iter_mut().for_each(|value| *value *= share);
        }
        mixed
    };
    // Later queries see more keys, so tasks are handed out a few at a time.
    let mixed: Vec<_> = tasks.par_iter().with_max_len(4).map(mix).collect();
    let mut output = vec![0.0; queries.values().len()];
    tasks.iter().zip(mixed).for_each(|((_, task), mixed)| task.places.write(&mixed, &mut output));
    Matrix::new(output, queries.width())
}

/// Of `[queries, keys, values]` of whole sequences, one after another.
pub(crate) struct Attend {
    pub sequences: Vec<Range<usize>>,
    pub heads: Heads,
}

impl Operation<3> for Attend {
    type Kept = [Matrix; 3];

    fn keep(&self, inputs: &[Matrix; 3]) -> [Matrix; 3] {
        inputs.clone()
    }

    fn forward(&self, [queries, keys, values]: [Matrix; 3]) -> Matrix {
        let pages: Vec<_> =
            self.sequences.par_iter().map(|rows| paged(&keys, &values, rows, self.heads.size)).collect();
        let spans = self.sequences.iter().zip(&pages);
        let spans =
            spans.map(|(rows, pages)| Span { rows: rows.clone(), past: 0, pages: pages.iter().collect() });
        attend(&queries, &spans.collect::<Vec<_>>(), self.heads)
    }

    fn backward(&self, inputs: [Matrix; 3], gradient: Matrix) -> [Matrix; 3] {
        let mut gradients =
            inputs.each_ref().map(|input| Matrix::new(vec![0.0; input.values().len()], input.width()));
        for rows in &self.sequences {
            super::attention_backward::of_sequence(&inputs, &gradient, rows, self.heads, &mut gradients);
        }
        gradients
    }
}
