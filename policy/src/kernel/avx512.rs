//! Multiplies pairs of bf16 directly. A block has one entry for each pair of inputs.

use std::arch::x86_64::{
    __m512, __m512bh, __m512i, _MM_HINT_T0, _mm_prefetch, _mm512_dpbf16_ps, _mm512_set1_epi32,
};
use std::mem::transmute;

use super::{PANEL, PREFETCH, ROWS, Strip};

/// # Safety
/// The processor must have AVX-512 F and BF16.
pub(super) unsafe fn accumulate(strips: &[Strip], block: &[[u32; ROWS]], sums: &mut [[f32; PANEL]]) {
    let kernel = match sums.len() {
        1 => rows::<1>,
        2 => rows::<2>,
        3 => rows::<3>,
        4 => rows::<4>,
        5 => rows::<5>,
        _ => rows::<ROWS>,
    };
    // SAFETY: the caller vouches for the features.
    unsafe { kernel(strips, block, sums) }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn rows<const N: usize>(strips: &[Strip], block: &[[u32; ROWS]], sums: &mut [[f32; PANEL]]) {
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
