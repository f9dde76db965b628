//! Widens weights to f32 as they are loaded. A block has one entry for each input, in f32.

use std::arch::x86_64::{
    __m256, __m256i, _MM_HINT_T0, _mm_prefetch, _mm256_and_si256, _mm256_castsi256_ps, _mm256_fmadd_ps,
    _mm256_set1_epi32, _mm256_set1_ps, _mm256_slli_epi32,
};
use std::mem::transmute;

use half::bf16;

use super::{PANEL, PREFETCH, ROWS, Strip};

const LANES: usize = 8;

/// # Safety
/// The processor must have AVX2 and FMA.
pub(super) unsafe fn accumulate(strips: &[Strip], block: &[[u32; ROWS]], sums: &mut [[f32; PANEL]]) {
    // With sixteen registers, the more rows, the fewer outputs at a time.
    let kernel = match sums.len() {
        1 => rows::<1, 8>,
        2 => rows::<2, 4>,
        3 => rows::<3, 2>,
        4 => rows::<4, 2>,
        5 => rows::<5, 2>,
        _ => rows::<ROWS, 2>,
    };
    // SAFETY: the caller vouches for the features.
    unsafe { kernel(strips, block, sums) }
}

#[target_feature(enable = "avx2,fma")]
fn rows<const N: usize, const VECTORS: usize>(
    strips: &[Strip],
    block: &[[u32; ROWS]],
    sums: &mut [[f32; PANEL]],
) {
    /// Strips that stay in the first-level cache while every group of outputs goes over them.
    const STRETCH: usize = 64;
    let pairs: &[[[u32; ROWS]; 2]] = block.as_chunks().0;
    for (strips, pairs) in strips.chunks(STRETCH).zip(pairs.chunks(STRETCH)) {
        for first in (0..PANEL / LANES).step_by(VECTORS) {
            let mut vectors: [[__m256; VECTORS]; N] = std::array::from_fn(|row| {
                // SAFETY: both types are 32 bytes for which every bit pattern is valid.
                std::array::from_fn(|at| unsafe {
                    transmute::<[f32; LANES], __m256>(sums[row].as_chunks().0[first + at])
                })
            });
            for (strip, [even, odd]) in strips.iter().zip(pairs) {
                let lanes = &strip.0.as_chunks::<LANES>().0[first..first + VECTORS];
                let ahead = lanes
                    .as_ptr()
                    .cast::<i8>()
                    .wrapping_add(size_of::<Strip>() * if N == 1 { PREFETCH } else { STRETCH });
                (0..VECTORS / 2).for_each(|line| _mm_prefetch::<_MM_HINT_T0>(ahead.wrapping_add(64 * line)));
                // SAFETY: as above.
                let packed = |at: usize| unsafe { transmute::<[[bf16; 2]; LANES], __m256i>(lanes[at]) };
                let (mut low, mut high) = ([packed(0); VECTORS], [packed(0); VECTORS]);
                for at in 0..VECTORS {
                    low[at] = _mm256_slli_epi32::<16>(packed(at));
                    high[at] = _mm256_and_si256(packed(at), _mm256_set1_epi32(!0xffff));
                }
                add(&mut vectors, even, low);
                add(&mut vectors, odd, high);
            }
            for (sum, vectors) in sums.iter_mut().zip(vectors) {
                for (sum, vector) in sum.as_chunks_mut().0[first..].iter_mut().zip(vectors) {
                    // SAFETY: as above.
                    *sum = unsafe { transmute::<__m256, [f32; LANES]>(vector) };
                }
            }
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add<const N: usize, const VECTORS: usize>(
    sums: &mut [[__m256; VECTORS]; N],
    inputs: &[u32; ROWS],
    weights: [__m256i; VECTORS],
) {
    for (sums, input) in sums.iter_mut().zip(inputs) {
        let input = _mm256_set1_ps(f32::from_bits(*input));
        for (sum, weight) in sums.iter_mut().zip(weights) {
            *sum = _mm256_fmadd_ps(input, _mm256_castsi256_ps(weight), *sum);
        }
    }
}
