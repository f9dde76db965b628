//! Tiles of bf16, multiplied by inputs that are rounded to bf16 too. Sums are in f32.

use super::product::TileFormat;
use super::{InstructionSet, Lanes, SIDE, lanes};

pub(crate) type Row = [u16; SIDE];

/// The layout is `[SIDE / 2 pairs of inputs, SIDE outputs, 2]`.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct Tile(pub(super) [[[u16; 2]; SIDE]; SIDE / 2]);

/// Rounds to the nearest bf16, with ties to even.
#[inline(always)]
pub(super) fn narrow(value: f32) -> u16 {
    (value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16) as u16
}

#[inline(always)]
pub(super) fn widen(half: u16) -> f32 {
    f32::from_bits(u32::from(half) << 16)
}

#[inline(always)]
pub(super) fn row(values: &Lanes) -> Row {
    let mut row = [0; SIDE];
    for lane in 0..SIDE {
        row[lane] = narrow(values[lane]);
    }
    row
}

vectorised! {
    pub(crate) fn rows(values: &[Lanes]) -> Vec<Row> {
        let mut rows = vec![[0; SIDE]; values.len()];
        rows.as_flattened_mut().iter_mut().zip(values.as_flattened()).for_each(|(half, &value)| *half = narrow(value));
        rows
    }
}

vectorised! {
    /// Sets all the weights of one output, across as many tiles as they fill.
    pub(crate) fn set_output(tiles: &mut [Tile], output: usize, weights: &[f32]) {
        for (tile, weights) in tiles.iter_mut().zip(weights.chunks(SIDE)) {
            for (pairs, pair) in tile.0.iter_mut().zip(row(&lanes(weights)).as_chunks().0) {
                pairs[output] = *pair;
            }
        }
    }
}

vectorised! {
    /// Sets all the weights of one input, in place of zeros or of an earlier input's weights.
    pub(crate) fn set_input(tiles: &mut [Tile], input: usize, weights: &[f32]) {
        let (shift, kept) = if input.is_multiple_of(2) { (0, 0xffff_0000) } else { (16, 0xffff) };
        for (tile, weights) in tiles.iter_mut().zip(weights.chunks(SIDE)) {
            for (pair, weight) in tile.0[input / 2].iter_mut().zip(lanes(weights)) {
                // The pair is handled as one word, which vectorises.
                let both = (u32::from(pair[0]) | u32::from(pair[1]) << 16) & kept | u32::from(narrow(weight)) << shift;
                *pair = [both as u16, (both >> 16) as u16];
            }
        }
    }
}

vectorised! {
    /// Transposes up to [`SIDE`] rows, so that each column becomes a row.
    pub(super) fn columns(values: &[f32], width: usize) -> Vec<Row> {
        let mut columns = vec![[0; SIDE]; width];
        for (start, columns) in (0..).step_by(SIDE).zip(columns.chunks_mut(SIDE)) {
            for (at, values) in values.chunks(width).take(SIDE).enumerate() {
                let narrowed = row(&lanes(&values[start..start + columns.len()]));
                columns.iter_mut().zip(narrowed).for_each(|(column, value)| column[at] = value);
            }
        }
        columns
    }
}

vectorised! {
    fn pack(values: &[f32], width: usize) -> Vec<Row> {
        let count = values.len() / width;
        let mut rows = vec![[0; SIDE]; count * width.div_ceil(SIDE)];
        for (at, values) in values.chunks(width).enumerate() {
            for (rows, values) in rows.chunks_mut(count).zip(values.chunks(SIDE)) {
                rows[at] = row(&lanes(values));
            }
        }
        rows
    }
}

impl Tile {
    pub(super) fn multiply_with(&self, isa: InstructionSet, next: &Self, rows: &[Row], sums: &mut [Lanes]) {
        #[cfg(target_arch = "x86_64")]
        match isa {
            // SAFETY: `isa` is among the available instructions.
            InstructionSet::Avx512Bf16 => return unsafe { super::avx512::bf16(self, next, rows, sums) },
            InstructionSet::Avx512 | InstructionSet::Avx512Vnni => {
                // SAFETY: `isa` is among the available instructions.
                return unsafe { super::avx512::widened_bf16(self, next, rows, sums) };
            }
            // SAFETY: `isa` is among the available instructions.
            InstructionSet::Avx2 => return unsafe { super::avx2::bf16(self, next, rows, sums) },
            InstructionSet::Portable => {}
        }
        let _ = (isa, next);
        for (row, sums) in rows.iter().zip(sums) {
            for (&[even, odd], pairs) in row.as_chunks().0.iter().zip(&self.0) {
                for (sum, pair) in sums.iter_mut().zip(pairs) {
                    *sum += widen(even) * widen(pair[0]) + widen(odd) * widen(pair[1]);
                }
            }
        }
    }
}

impl TileFormat for Tile {
    type Row = Row;
    const ZERO: Self = Self([[[0; 2]; SIDE]; SIDE / 2]);

    fn pack(values: &[f32], width: usize) -> Vec<Row> {
        pack(values, width)
    }

    fn multiply(&self, next: &Self, rows: &[Row], sums: &mut [Lanes]) {
        self.multiply_with(InstructionSet::chosen(), next, rows, sums);
    }

    fn set_output(tiles: &mut [Self], output: usize, weights: &[f32]) -> f32 {
        set_output(tiles, output, weights);
        1.0
    }

    fn output(&self, output: usize) -> Lanes {
        std::array::from_fn(|input| widen(self.0[input / 2][output][input % 2]))
    }

    fn transposed(&self) -> Self {
        let mut transposed = Self::ZERO;
        for (input, pairs) in self.0.iter().enumerate() {
            for (transposed, &[first, second]) in transposed.0.iter_mut().zip(pairs.as_chunks().0) {
                transposed.as_chunks_mut().0[input] = [[first[0], second[0]], [first[1], second[1]]];
            }
        }
        transposed
    }

    fn untransform(_: &mut [Lanes]) {}
}
