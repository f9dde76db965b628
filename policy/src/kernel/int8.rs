//! Tiles of int8 weights, with a scale for each output. Inputs are quantised to int8 too, with a scale for
//! each tile's part of a row.
//!
//! Both first go through a Hadamard transform, which leaves their product unchanged. It spreads the few
//! outliers that transformers have over their neighbours, which would otherwise round to zero.

use super::product::TileFormat;
use super::rows::ROUNDER;
use super::{InstructionSet, Lanes, SIDE, bf16, lanes};

/// The processor multiplies an unsigned byte by a signed one, so weights are stored raised by this.
const BIAS: u8 = 128;
const LARGEST: f32 = 127.0;

/// The layout is `[SIDE / 4 quads of inputs, SIDE outputs, 4]`.
#[derive(Clone)]
#[repr(C, align(64))]
pub(crate) struct Tile(pub(super) [[[u8; 4]; SIDE]; SIDE / 4]);

#[derive(Clone, Copy)]
pub(crate) struct Row {
    /// The values are in two's complement.
    pub(super) values: [u8; SIDE],
    /// Adding this undoes the weights' bias.
    pub(super) offset: i32,
    pub(super) scale: f32,
}

impl Row {
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn quad(&self, at: usize) -> i32 {
        i32::from_ne_bytes(self.values.as_chunks().0[at])
    }
}

/// Applying the transform twice multiplies by [`SIDE`].
#[inline(always)]
fn hadamard(mut values: Lanes) -> Lanes {
    for _ in 0..SIDE.ilog2() {
        let mut rotated = [0.0; SIDE];
        for at in 0..SIDE / 2 {
            rotated[at] = values[2 * at] + values[2 * at + 1];
            rotated[at + SIDE / 2] = values[2 * at] - values[2 * at + 1];
        }
        values = rotated;
    }
    values
}

/// Returns the quantisation step. Comparing bits vectorises, and lets a NaN through.
#[inline(always)]
fn step_for(values: &[f32]) -> f32 {
    let largest = values.iter().fold(0, |largest: u32, value| largest.max(value.abs().to_bits()));
    f32::from_bits(largest.max(1e-30f32.to_bits())) / LARGEST
}

/// Returns each value's nearest number of steps, in the lowest bits of a word, and the sum of those numbers.
#[inline(always)]
fn quantise(values: &Lanes, step: f32) -> ([u32; SIDE], i32) {
    let per_step = step.recip();
    let mut words = [0; SIDE];
    for lane in 0..SIDE {
        words[lane] = (values[lane] * per_step + ROUNDER).to_bits();
    }
    let sum = words.iter().fold(0, |sum: u32, &word| sum.wrapping_add(word));
    (words, sum.wrapping_sub(ROUNDER.to_bits().wrapping_mul(SIDE as u32)) as i32)
}

#[inline(always)]
fn unbiased(weight: u8) -> i8 {
    (weight ^ BIAS) as i8
}

vectorised! {
    fn pack(values: &[f32], width: usize) -> Vec<Row> {
        let (count, blank) = (values.len() / width, Row { values: [0; SIDE], offset: 0, scale: 0.0 });
        let mut rows = vec![blank; count * width.div_ceil(SIDE)];
        let mut rotated = vec![[0.0; SIDE]; width.div_ceil(SIDE)];
        for (at, values) in values.chunks(width).enumerate() {
            // The loops are kept short, so that the processor can overlap their iterations.
            for (rotated, values) in rotated.iter_mut().zip(values.chunks(SIDE)) {
                *rotated = hadamard(lanes(values));
            }
            for (rotated, rows) in rotated.iter().zip(rows.chunks_mut(count)) {
                rows[at].scale = step_for(rotated);
            }
            for (rotated, rows) in rotated.iter().zip(rows.chunks_mut(count)) {
                let (words, sum) = quantise(rotated, rows[at].scale);
                rows[at].values.iter_mut().zip(words).for_each(|(value, word)| *value = word as u8);
                rows[at].offset = sum.wrapping_mul(-i32::from(BIAS));
            }
        }
        rows
    }
}

vectorised! {
    fn set_output(tiles: &mut [Tile], output: usize, weights: &[f32]) -> f32 {
        let mut rotated = Vec::with_capacity(tiles.len());
        for weights in weights.chunks(SIDE) {
            rotated.push(hadamard(lanes(weights)));
        }
        let step = step_for(rotated.as_flattened());
        for (tile, rotated) in tiles.iter_mut().zip(&rotated) {
            let mut bytes = [0; SIDE];
            bytes.iter_mut().zip(quantise(rotated, step).0).for_each(|(byte, word)| *byte = word as u8 ^ BIAS);
            for (quads, quad) in tile.0.iter_mut().zip(bytes.as_chunks().0) {
                quads[output] = *quad;
            }
        }
        step / SIDE as f32
    }
}

vectorised! {
    fn transposed(tile: &Tile) -> bf16::Tile {
        let mut outputs = [[[0; 4]; SIDE / 4]; SIDE];
        for (at, quads) in tile.0.iter().enumerate() {
            for (output, quad) in outputs.iter_mut().zip(quads) {
                output[at] = *quad;
            }
        }
        // A byte's value is exact in bf16.
        let half = |weight: u8| (f32::from(unbiased(weight)).to_bits() >> 16) as u16;
        let mut transposed = bf16::Tile::ZERO;
        for (pairs, [even, odd]) in transposed.0.iter_mut().zip(outputs.as_chunks().0) {
            for (pair, (&even, &odd)) in pairs.iter_mut().zip(even.as_flattened().iter().zip(odd.as_flattened())) {
                *pair = [half(even), half(odd)];
            }
        }
        transposed
    }
}

vectorised! {
    fn untransform(rows: &mut [Lanes]) {
        for row in rows {
            *row = hadamard(*row);
        }
    }
}

impl Tile {
    pub(super) fn multiply_with(&self, isa: InstructionSet, next: &Self, rows: &[Row], sums: &mut [Lanes]) {
        #[cfg(target_arch = "x86_64")]
        match isa {
            InstructionSet::Avx512Vnni | InstructionSet::Avx512Bf16 => {
                // SAFETY: `isa` is among the available instructions.
                return unsafe { super::avx512::int8(self, next, rows, sums) };
            }
            // SAFETY: `isa` is among the available instructions.
            InstructionSet::Avx512 => return unsafe { super::avx512::widened_int8(self, next, rows, sums) },
            // SAFETY: `isa` is among the available instructions.
            InstructionSet::Avx2 => return unsafe { super::avx2::int8(self, next, rows, sums) },
            InstructionSet::Portable => {}
        }
        let _ = (isa, next);
        for (row, sums) in rows.iter().zip(sums) {
            let mut totals = [[0i32; 4]; SIDE];
            for (inputs, quads) in row.values.as_chunks::<4>().0.iter().zip(&self.0) {
                for (totals, quad) in totals.iter_mut().zip(quads) {
                    for at in 0..4 {
                        totals[at] += i32::from(i16::from(inputs[at] as i8) * i16::from(quad[at]));
                    }
                }
            }
            for (sum, totals) in sums.iter_mut().zip(totals) {
                *sum += (totals.iter().sum::<i32>() + row.offset) as f32 * row.scale;
            }
        }
    }
}

impl TileFormat for Tile {
    type Row = Row;
    const ZERO: Self = Self([[[BIAS; 4]; SIDE]; SIDE / 4]);

    fn pack(values: &[f32], width: usize) -> Vec<Row> {
        pack(values, width)
    }

    fn multiply(&self, next: &Self, rows: &[Row], sums: &mut [Lanes]) {
        self.multiply_with(InstructionSet::chosen(), next, rows, sums);
    }

    fn set_output(tiles: &mut [Self], output: usize, weights: &[f32]) -> f32 {
        set_output(tiles, output, weights)
    }

    fn output(&self, output: usize) -> Lanes {
        std::array::from_fn(|input| f32::from(unbiased(self.0[input / 4][output][input % 4])))
    }

    fn transposed(&self) -> bf16::Tile {
        transposed(self)
    }

    fn untransform(rows: &mut [Lanes]) {
        untransform(rows);
    }
}
