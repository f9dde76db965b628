//! Tile products that take a whole row of a tile in four registers.

use std::arch::x86_64::{
    __m512, __m512bh, __m512i, _mm512_cvtepi32_ps, _mm512_dpbf16_ps, _mm512_dpbusd_epi32, _mm512_fmadd_ps,
    _mm512_set1_epi32, _mm512_set1_ps,
};
use std::mem::transmute;

use super::{Ahead, Lanes, SIDE, bf16, in_batches, int8};

#[target_feature(enable = "avx512f,avx512bf16")]
pub(super) fn bf16(tile: &bf16::Tile, next: &bf16::Tile, rows: &[bf16::Row], sums: &mut [Lanes]) {
    in_batches!(bf16_batch, tile, next, rows, sums);
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn int8(tile: &int8::Tile, next: &int8::Tile, rows: &[int8::Row], sums: &mut [Lanes]) {
    in_batches!(int8_batch, tile, next, rows, sums);
}

#[inline(always)]
fn load(lanes: &Lanes) -> [__m512; 4] {
    // SAFETY: both types are 256 bytes for which every bit pattern is valid.
    unsafe { transmute(*lanes) }
}

#[inline(always)]
fn store(vectors: [__m512; 4]) -> Lanes {
    // SAFETY: as in `load`.
    unsafe { transmute(vectors) }
}

#[target_feature(enable = "avx512f,avx512bf16")]
fn bf16_batch<const N: usize>(tile: &bf16::Tile, mut ahead: Ahead, rows: &[bf16::Row], sums: &mut [Lanes]) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    let mut totals: [_; N] = std::array::from_fn(|row| load(&sums[row]));
    for (pair, weights) in tile.0.iter().enumerate() {
        // SAFETY: as in `load`.
        let weights = unsafe { transmute::<[[u16; 2]; SIDE], [__m512bh; 4]>(*weights) };
        for _ in 0..4 {
            ahead.fetch(4 * tile.0.len());
        }
        for row in 0..N {
            // SAFETY: each pair of types has one size, and takes every bit pattern.
            let inputs = unsafe {
                let bits = transmute::<[u16; 2], i32>(rows[row].as_chunks().0[pair]);
                transmute::<__m512i, __m512bh>(_mm512_set1_epi32(bits))
            };
            for part in 0..4 {
                totals[row][part] = _mm512_dpbf16_ps(totals[row][part], inputs, weights[part]);
            }
        }
    }
    for row in 0..N {
        sums[row] = store(totals[row]);
    }
}

#[target_feature(enable = "avx512f,avx512vnni")]
fn int8_batch<const N: usize>(tile: &int8::Tile, mut ahead: Ahead, rows: &[int8::Row], sums: &mut [Lanes]) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    let mut totals: [_; N] = std::array::from_fn(|row| [_mm512_set1_epi32(rows[row].offset); 4]);
    for (quad, weights) in tile.0.iter().enumerate() {
        // SAFETY: as in `load`.
        let weights = unsafe { transmute::<[[u8; 4]; SIDE], [__m512i; 4]>(*weights) };
        for _ in 0..4 {
            ahead.fetch(4 * tile.0.len());
        }
        for row in 0..N {
            let inputs = _mm512_set1_epi32(rows[row].quad(quad));
            for part in 0..4 {
                totals[row][part] = _mm512_dpbusd_epi32(totals[row][part], weights[part], inputs);
            }
        }
    }
    for row in 0..N {
        let (scale, mut sum) = (_mm512_set1_ps(rows[row].scale), load(&sums[row]));
        for part in 0..4 {
            sum[part] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[row][part]), scale, sum[part]);
        }
        sums[row] = store(sum);
    }
}
