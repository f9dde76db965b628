//! A matrix product over bf16 weights, for processors with AVX-512 BF16 or AVX2.
//!
//! It is the only `unsafe` code in the workspace. Every output is summed in one fixed order, so a
//! row's result does not depend on the rows beside it or on the number of threads.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;

use half::bf16;
use rayon::prelude::*;

/// Outputs that are computed together: four vectors of sixteen, or eight of eight.
const PANEL: usize = 64;
/// Rows that are computed together. Their sums and the weights just fill the registers.
const ROWS: usize = 6;
/// Input pairs taken at a time, so that a panel's share stays in the second-level cache.
const DEPTH: usize = 1024;
/// How many strips ahead to ask for: with few rows, memory sets the pace.
#[cfg(target_arch = "x86_64")]
const PREFETCH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kernel {
    Avx512,
    Avx2,
}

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
    kernel: Kernel,
}

impl PackedMatrix {
    /// From weights of shape `[outputs, inputs]`. `None` if the kernel cannot take them.
    pub fn new(weights: &[bf16], outputs: usize, inputs: usize) -> Option<Self> {
        Self::for_kernel(*Kernel::available().first()?, weights, outputs, inputs)
    }

    fn for_kernel(kernel: Kernel, weights: &[bf16], outputs: usize, inputs: usize) -> Option<Self> {
        if !Kernel::available().contains(&kernel) || inputs == 0 || !inputs.is_multiple_of(2) {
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
        Some(Self { strips, outputs, inputs, kernel })
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    pub fn row(&self, output: usize) -> impl Iterator<Item = f32> {
        let panel = &self.strips[output / PANEL * self.inputs / 2..][..self.inputs / 2];
        panel.iter().flat_map(move |strip| strip.0[output % PANEL].map(f32::from))
    }

    /// `[rows, inputs]` to `[rows, outputs]`. Sums are in f32; AVX-512 first rounds the inputs to bf16.
    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        let (rows, pairs) = (input.len() / self.inputs, self.inputs / 2);
        let blocks: Vec<Vec<[u32; ROWS]>> = input
            .par_chunks(ROWS * self.inputs)
            .map(|rows| self.kernel.interleave(rows, self.inputs))
            .collect();
        let panels: Vec<Vec<[f32; PANEL]>> = self
            .strips
            .par_chunks(pairs)
            .map(|panel| {
                let mut sums = vec![[0.0; PANEL]; rows];
                for (start, strips) in
                    (0..).step_by(DEPTH * self.kernel.entries_per_pair()).zip(panel.chunks(DEPTH))
                {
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
        let kernel = match self.kernel {
            Kernel::Avx512 => avx512::accumulate,
            Kernel::Avx2 => avx2::accumulate,
        };
        // SAFETY: `self` exists, so `new` found the processor features that the kernel needs.
        unsafe { kernel(strips, block, sums) }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn accumulate(&self, _: &[Strip], _: &[[u32; ROWS]], _: &mut [[f32; PANEL]]) {
        unreachable!("no matrix is packed on this architecture")
    }
}

impl Kernel {
    /// Those that this processor runs, fastest first.
    fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let known = [
            (Self::Avx512, is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bf16")),
            (Self::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let known = [(Self::Avx512, false), (Self::Avx2, false)];
        known.into_iter().filter_map(|(kernel, runs)| runs.then_some(kernel)).collect()
    }

    /// Lays up to `ROWS` rows side by side, as this kernel reads them.
    fn interleave(self, rows: &[f32], inputs: usize) -> Vec<[u32; ROWS]> {
        let to_nearest_even =
            |value: f32| value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1)) >> 16;
        let mut block = vec![[0; ROWS]; inputs / 2 * self.entries_per_pair()];
        for (index, row) in rows.chunks(inputs).enumerate() {
            match self {
                Self::Avx512 => block.iter_mut().zip(row.as_chunks().0).for_each(|(slots, &[low, high])| {
                    slots[index] = to_nearest_even(low) | to_nearest_even(high) << 16;
                }),
                Self::Avx2 => {
                    block.iter_mut().zip(row).for_each(|(slots, value)| slots[index] = value.to_bits())
                }
            }
        }
        block
    }

    fn entries_per_pair(self) -> usize {
        if self == Self::Avx512 { 1 } else { 2 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_product_equals_the_plain_sum_at_awkward_sizes() {
        let mut random = fastrand::Rng::with_seed(1);
        let sizes = (1..=ROWS).map(|rows| (rows, 34, 70)).chain([(1, 2, 1), (14, 2 * DEPTH + 6, 129)]);
        for (rows, inputs, outputs) in sizes {
            // Small integers are exact in bf16, and so are their sums in f32.
            let mut numbers = |count| (0..count).map(|_| f32::from(random.i8(-8..8))).collect::<Vec<_>>();
            let (input, weights) = (numbers(rows * inputs), numbers(outputs * inputs));
            let halves: Vec<bf16> = weights.iter().copied().map(bf16::from_f32).collect();

            let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
            let expected =
                input.chunks(inputs).flat_map(|row| weights.chunks(inputs).map(|column| dot(row, column)));
            for kernel in Kernel::available() {
                let matrix = PackedMatrix::for_kernel(kernel, &halves, outputs, inputs).unwrap();
                assert_eq!(matrix.apply(&input), expected.clone().collect::<Vec<_>>(), "{kernel:?}");
                assert_eq!(matrix.row(outputs - 1).collect::<Vec<_>>(), weights[(outputs - 1) * inputs..]);
            }
        }
    }
}
