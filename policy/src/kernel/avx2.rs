//! Tile products for AVX2, which has sixteen registers and so takes a few outputs at a time.

use std::arch::x86_64::{
    __m256, __m256i, _mm256_abs_epi8, _mm256_add_epi32, _mm256_and_si256, _mm256_castsi256_ps,
    _mm256_cvtepi32_ps, _mm256_fmadd_ps, _mm256_madd_epi16, _mm256_maddubs_epi16, _mm256_set1_epi8,
    _mm256_set1_epi16, _mm256_set1_epi32, _mm256_set1_ps, _mm256_setzero_si256, _mm256_sign_epi8,
    _mm256_slli_epi32, _mm256_xor_si256,
};
use std::mem::transmute;

use super::{Lanes, Prefetch, SIDE, bf16, in_batches, int8};

const WIDTH: usize = 8;

#[target_feature(enable = "avx2,fma")]
pub(super) fn bf16(tile: &bf16::Tile, next: &bf16::Tile, rows: &[bf16::Row], sums: &mut [Lanes]) {
    in_batches!(bf16_batch, tile, next, rows, sums);
}

#[target_feature(enable = "avx2,fma")]
pub(super) fn int8(tile: &int8::Tile, next: &int8::Tile, rows: &[int8::Row], sums: &mut [Lanes]) {
    in_batches!(int8_batch, tile, next, rows, sums);
}

#[inline(always)]
fn load(lanes: &Lanes, part: usize) -> __m256 {
    // SAFETY: both types are 32 bytes for which every bit pattern is valid.
    unsafe { transmute::<[f32; WIDTH], _>(lanes.as_chunks().0[part]) }
}

#[inline(always)]
fn store(lanes: &mut Lanes, part: usize, vector: __m256) {
    // SAFETY: as in `load`.
    lanes.as_chunks_mut().0[part] = unsafe { transmute::<__m256, [f32; WIDTH]>(vector) };
}

#[target_feature(enable = "avx2,fma")]
fn bf16_batch<const N: usize>(tile: &bf16::Tile, mut next: Prefetch, rows: &[bf16::Row], sums: &mut [Lanes]) {
    let (mut inputs, sums) = ([[0.0; SIDE]; N], &mut sums[..N]);
    for (wide, row) in inputs.iter_mut().zip(rows) {
        for lane in 0..SIDE {
            wide[lane] = bf16::widen(row[lane]);
        }
    }
    for first in (0..SIDE / WIDTH).step_by(2) {
        let mut totals: [_; N] =
            std::array::from_fn(|row| [load(&sums[row], first), load(&sums[row], first + 1)]);
        for (pair, weights) in tile.0.iter().enumerate() {
            next.fetch(4 * tile.0.len());
            for half in 0..2 {
                let mut wide = [_mm256_set1_ps(0.0); 2];
                for (part, wide) in wide.iter_mut().enumerate() {
                    // SAFETY: as in `load`.
                    let packed = unsafe {
                        transmute::<[[u16; 2]; WIDTH], __m256i>(weights.as_chunks().0[first + part])
                    };
                    *wide = _mm256_castsi256_ps(match half {
                        0 => _mm256_slli_epi32::<16>(packed),
                        _ => _mm256_and_si256(packed, _mm256_set1_epi32(!0xffff)),
                    });
                }
                for row in 0..N {
                    let input = _mm256_set1_ps(inputs[row][2 * pair + half]);
                    for part in 0..2 {
                        totals[row][part] = _mm256_fmadd_ps(input, wide[part], totals[row][part]);
                    }
                }
            }
        }
        for row in 0..N {
            store(&mut sums[row], first, totals[row][0]);
            store(&mut sums[row], first + 1, totals[row][1]);
        }
    }
}

/// The weights' signs move to the inputs, since a full unsigned byte would overflow the 16-bit sums.
#[target_feature(enable = "avx2,fma")]
fn int8_batch<const N: usize>(tile: &int8::Tile, mut next: Prefetch, rows: &[int8::Row], sums: &mut [Lanes]) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    for part in 0..SIDE / WIDTH {
        let mut totals = [_mm256_setzero_si256(); N];
        for (quad, weights) in tile.0.iter().enumerate() {
            if quad % 2 == 0 {
                next.fetch(4 * tile.0.len());
            }
            // SAFETY: as in `load`.
            let biased = unsafe { transmute::<[[u8; 4]; WIDTH], __m256i>(weights.as_chunks().0[part]) };
            let signed = _mm256_xor_si256(biased, _mm256_set1_epi8(i8::MIN));
            let abs = _mm256_abs_epi8(signed);
            for row in 0..N {
                let inputs = _mm256_sign_epi8(_mm256_set1_epi32(rows[row].quad(quad)), signed);
                let products = _mm256_madd_epi16(_mm256_maddubs_epi16(abs, inputs), _mm256_set1_epi16(1));
                totals[row] = _mm256_add_epi32(totals[row], products);
            }
        }
        for row in 0..N {
            let (total, scale) = (_mm256_cvtepi32_ps(totals[row]), _mm256_set1_ps(rows[row].scale));
            let sum = _mm256_fmadd_ps(total, scale, load(&sums[row], part));
            store(&mut sums[row], part, sum);
        }
    }
}
