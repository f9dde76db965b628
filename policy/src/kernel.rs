//! A matrix product over bf16 weights, for processors with AVX-512 BF16.
//!
//! It is the only `unsafe` code in the workspace. Every output is summed in one fixed order, so a
//! row's result does not depend on the rows beside it or on the number of threads.
#![allow(unsafe_code)]

use half::bf16;
use rayon::prelude::*;

/// Outputs that are computed together: four vectors of sixteen.
const PANEL: usize = 64;
/// Rows that are computed together. Their 24 sums and the weights just fill the registers.
const ROWS: usize = 6;
/// Input pairs taken at a time, so that a panel's share stays in the second-level cache.
const DEPTH: usize = 1024;

/// For one pair of neighbouring inputs, the two weights of each output in a panel.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Strip([[bf16; 2]; PANEL]);

/// Can only be built where the kernel runs.
pub(crate) struct PackedMatrix {
    /// By panel, then by input pair.
    strips: Vec<Strip>,
    outputs: usize,
    inputs: usize,
}

pub(crate) fn is_available() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16");
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

impl PackedMatrix {
    /// From weights of shape `[outputs, inputs]`. `None` if the kernel cannot take them.
    pub fn new(weights: &[bf16], outputs: usize, inputs: usize) -> Option<Self> {
        if !is_available() || inputs == 0 || !inputs.is_multiple_of(2) {
            return None;
        }
        let mut strips = vec![Strip([[bf16::ZERO; 2]; PANEL]); outputs.div_ceil(PANEL) * inputs / 2];
        strips.par_chunks_mut(inputs / 2).zip(weights.par_chunks(PANEL * inputs)).for_each(
            |(panel, rows)| {
                for (pair, strip) in panel.iter_mut().enumerate() {
                    for (slot, row) in strip.0.iter_mut().zip(rows.chunks(inputs)) {
                        *slot = [row[2 * pair], row[2 * pair + 1]];
                    }
                }
            },
        );
        Some(Self { strips, outputs, inputs })
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    pub fn row(&self, output: usize) -> impl Iterator<Item = f32> {
        let panel = &self.strips[output / PANEL * self.inputs / 2..][..self.inputs / 2];
        panel.iter().flat_map(move |strip| strip.0[output % PANEL].map(f32::from))
    }

    /// `[rows, inputs]` to `[rows, outputs]`. Inputs are rounded to bf16 and summed in f32.
    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        let (rows, pairs) = (input.len() / self.inputs, self.inputs / 2);
        let blocks: Vec<Vec<[u32; ROWS]>> =
            input.par_chunks(ROWS * self.inputs).map(|rows| interleave(rows, pairs)).collect();
        let panels: Vec<Vec<[f32; PANEL]>> = self
            .strips
            .par_chunks(pairs)
            .map(|panel| {
                let mut sums = vec![[0.0; PANEL]; rows];
                for (start, strips) in (0..).step_by(DEPTH).zip(panel.chunks(DEPTH)) {
                    for (block, sums) in blocks.iter().zip(sums.chunks_mut(ROWS)) {
                        self.accumulate(strips, &block[start..], sums);
                    }
                }
                sums
            })
            .collect();
        let mut output = vec![0.0; rows * self.outputs];
        output.par_chunks_mut(self.outputs).enumerate().with_min_len(16).for_each(|(row, output)| {
            for (part, sums) in output.chunks_mut(PANEL).zip(&panels) {
                part.copy_from_slice(&sums[row][..part.len()]);
            }
        });
        output
    }

    #[cfg(target_arch = "x86_64")]
    fn accumulate(&self, strips: &[Strip], block: &[[u32; ROWS]], sums: &mut [[f32; PANEL]]) {
        let kernel = match sums.len() {
            1 => avx512::accumulate::<1>,
            2 => avx512::accumulate::<2>,
            3 => avx512::accumulate::<3>,
            4 => avx512::accumulate::<4>,
            5 => avx512::accumulate::<5>,
            _ => avx512::accumulate::<ROWS>,
        };
        // SAFETY: `self` exists, so `new` found the processor features that the kernel needs.
        unsafe { kernel(strips, block, sums) }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn accumulate(&self, _: &[Strip], _: &[[u32; ROWS]], _: &mut [[f32; PANEL]]) {
        unreachable!("no matrix is packed on this architecture")
    }
}

/// Rounds up to `ROWS` rows to bf16 and lays them out by input pair, as the kernel reads them.
fn interleave(rows: &[f32], pairs: usize) -> Vec<[u32; ROWS]> {
    let to_nearest_even =
        |value: f32| value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16;
    let mut block = vec![[0; ROWS]; pairs];
    for (index, row) in rows.chunks(2 * pairs).enumerate() {
        for (slots, &[low, high]) in block.iter_mut().zip(row.as_chunks().0) {
            slots[index] = to_nearest_even(low) | to_nearest_even(high) << 16;
        }
    }
    block
}

#[cfg(target_arch = "x86_64")]
mod avx512 {
    use std::arch::x86_64::{
        __m512, __m512bh, __m512i, _MM_HINT_T0, _mm_prefetch, _mm512_dpbf16_ps, _mm512_set1_epi32,
    };
    use std::mem::transmute;

    use super::{PANEL, ROWS, Strip};

    /// How many strips ahead to ask for: with few rows, memory sets the pace.
    const PREFETCH: usize = 16;

    #[target_feature(enable = "avx512f,avx512bf16")]
    pub(super) fn accumulate<const N: usize>(
        strips: &[Strip],
        block: &[[u32; ROWS]],
        sums: &mut [[f32; PANEL]],
    ) {
        // SAFETY: both types are 256 bytes for which every bit pattern is valid.
        let mut vectors: [_; N] =
            std::array::from_fn(|row| unsafe { transmute::<[f32; PANEL], [__m512; 4]>(sums[row]) });
        for (strip, inputs) in strips.iter().zip(block) {
            let ahead = std::ptr::from_ref(strip).wrapping_add(PREFETCH).cast::<i8>();
            (0..4).for_each(|line| _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(64 * line)));
            // SAFETY: as above.
            let weights = unsafe { transmute::<Strip, [__m512bh; 4]>(*strip) };
            for row in 0..N {
                // SAFETY: both types are 64 bytes for which every bit pattern is valid.
                let pair = unsafe { transmute::<__m512i, __m512bh>(_mm512_set1_epi32(inputs[row] as i32)) };
                for part in 0..4 {
                    vectors[row][part] = _mm512_dpbf16_ps(vectors[row][part], pair, weights[part]);
                }
            }
        }
        for (sum, vector) in sums.iter_mut().zip(vectors) {
            // SAFETY: both types are 256 bytes for which every bit pattern is valid.
            *sum = unsafe { transmute::<[__m512; 4], [f32; PANEL]>(vector) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_product_equals_the_plain_sum_at_awkward_sizes() {
        let mut random = fastrand::Rng::with_seed(1);
        for (rows, inputs, outputs) in [(1, 2, 1), (5, 34, 70), (14, 2 * DEPTH + 6, 129)] {
            // Small integers are exact in bf16, and so are their sums in f32.
            let mut numbers = |count| (0..count).map(|_| f32::from(random.i8(-8..8))).collect::<Vec<_>>();
            let (input, weights) = (numbers(rows * inputs), numbers(outputs * inputs));
            let halves: Vec<bf16> = weights.iter().copied().map(bf16::from_f32).collect();
            let matrix = PackedMatrix::new(&halves, outputs, inputs);
            assert_eq!(matrix.is_some(), is_available());
            let Some(matrix) = matrix else { return };

            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
            let expected =
                input.chunks(inputs).flat_map(|row| weights.chunks(inputs).map(|column| dot(row, column)));
            assert_eq!(matrix.apply(&input), expected.collect::<Vec<_>>());
            assert_eq!(matrix.row(outputs - 1).collect::<Vec<_>>(), weights[(outputs - 1) * inputs..]);
        }
    }
}
