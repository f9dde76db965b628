//! Tile products for AVX-512, which holds all of a tile's outputs in four registers. The widened forms are
//! for processors that have no dot-product instruction for the type.

use std::arch::x86_64::{
    __m512, __m512bh, __m512i, _mm512_add_epi32, _mm512_and_si512, _mm512_castsi512_ps, _mm512_cvtepi32_ps,
    _mm512_dpbf16_ps, _mm512_dpbusd_epi32, _mm512_fmadd_ps, _mm512_madd_epi16, _mm512_set1_epi16,
    _mm512_set1_epi32, _mm512_set1_ps, _mm512_slli_epi16, _mm512_slli_epi32, _mm512_srai_epi16,
    _mm512_srli_epi16,
};
use std::mem::transmute;

use super::{Lanes, Prefetch, SIDE, bf16, in_batches, int8};

#[target_feature(enable = "avx512f,avx512bf16")]
pub(super) fn bf16(tile: &bf16::Tile, next: &bf16::Tile, rows: &[bf16::Row], sums: &mut [Lanes]) {
    in_batches!(bf16_batch, tile, next, rows, sums);
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn int8(tile: &int8::Tile, next: &int8::Tile, rows: &[int8::Row], sums: &mut [Lanes]) {
    in_batches!(int8_batch, tile, next, rows, sums);
}

#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn widened_bf16(tile: &bf16::Tile, next: &bf16::Tile, rows: &[bf16::Row], sums: &mut [Lanes]) {
    in_batches!(widened_bf16_batch, tile, next, rows, sums);
}

#[target_feature(enable = "avx512f,avx512bw")]
pub(super) fn widened_int8(tile: &int8::Tile, next: &int8::Tile, rows: &[int8::Row], sums: &mut [Lanes]) {
    in_batches!(widened_int8_batch, tile, next, rows, sums);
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
fn bf16_batch<const N: usize>(tile: &bf16::Tile, mut next: Prefetch, rows: &[bf16::Row], sums: &mut [Lanes]) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    let mut totals: [_; N] = std::array::from_fn(|row| load(&sums[row]));
    for (pair, weights) in tile.0.iter().enumerate() {
        // SAFETY: as in `load`.
        let weights = unsafe { transmute::<[[u16; 2]; SIDE], [__m512bh; 4]>(*weights) };
        for _ in 0..4 {
            next.fetch(4 * tile.0.len());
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
fn int8_batch<const N: usize>(tile: &int8::Tile, mut next: Prefetch, rows: &[int8::Row], sums: &mut [Lanes]) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    let mut totals: [_; N] = std::array::from_fn(|row| [_mm512_set1_epi32(rows[row].offset); 4]);
    for (quad, weights) in tile.0.iter().enumerate() {
        // SAFETY: as in `load`.
        let weights = unsafe { transmute::<[[u8; 4]; SIDE], [__m512i; 4]>(*weights) };
        for _ in 0..4 {
            next.fetch(4 * tile.0.len());
        }
        for row in 0..N {
            let inputs = _mm512_set1_epi32(rows[row].quad(quad));
            for part in 0..4 {
                totals[row][part] = _mm512_dpbusd_epi32(totals[row][part], weights[part], inputs);
            }
        }
    }
    for row in 0..N {
        add_scaled(&mut sums[row], totals[row], rows[row].scale);
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn add_scaled(sums: &mut Lanes, totals: [__m512i; 4], scale: f32) {
    let (scale, mut sum) = (_mm512_set1_ps(scale), load(sums));
    for part in 0..4 {
        sum[part] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(totals[part]), scale, sum[part]);
    }
    *sums = store(sum);
}

#[target_feature(enable = "avx512f,avx512bw")]
fn widened_bf16_batch<const N: usize>(
    tile: &bf16::Tile,
    mut next: Prefetch,
    rows: &[bf16::Row],
    sums: &mut [Lanes],
) {
    let (mut inputs, sums) = ([[0.0; SIDE]; N], &mut sums[..N]);
    for (wide, row) in inputs.iter_mut().zip(&rows[..N]) {
        for lane in 0..SIDE {
            wide[lane] = bf16::widen(row[lane]);
        }
    }
    let mut totals: [_; N] = std::array::from_fn(|row| load(&sums[row]));
    // Each half gets its own pass, since there are too few registers to hold both.
    for half in 0..2 {
        for (pair, weights) in tile.0.iter().enumerate() {
            next.fetch(4 * tile.0.len());
            next.fetch(4 * tile.0.len());
            // SAFETY: as in `load`.
            let mut wide = unsafe { transmute::<[[u16; 2]; SIDE], [__m512i; 4]>(*weights) };
            for wide in &mut wide {
                *wide = match half {
                    0 => _mm512_slli_epi32::<16>(*wide),
                    _ => _mm512_and_si512(*wide, _mm512_set1_epi32(!0xffff)),
                };
            }
            for row in 0..N {
                let input = _mm512_set1_ps(inputs[row][2 * pair + half]);
                for part in 0..4 {
                    totals[row][part] =
                        _mm512_fmadd_ps(input, _mm512_castsi512_ps(wide[part]), totals[row][part]);
                }
            }
        }
    }
    for row in 0..N {
        sums[row] = store(totals[row]);
    }
}

/// Multiplies a quad's even bytes as a pair of 16-bit numbers, and then its odd ones.
#[target_feature(enable = "avx512f,avx512bw")]
fn widened_int8_batch<const N: usize>(
    tile: &int8::Tile,
    mut next: Prefetch,
    rows: &[int8::Row],
    sums: &mut [Lanes],
) {
    let (rows, sums) = (&rows[..N], &mut sums[..N]);
    let mut totals: [_; N] = std::array::from_fn(|row| [_mm512_set1_epi32(rows[row].offset); 4]);
    for half in 0..2 {
        let mut inputs = [[0; SIDE / 4]; N];
        for (pairs, row) in inputs.iter_mut().zip(rows) {
            // SAFETY: each pair of types is 64 bytes for which every bit pattern is valid.
            *pairs = unsafe {
                let bytes = transmute::<[u8; SIDE], __m512i>(row.values);
                let raised = if half == 0 { _mm512_slli_epi16::<8>(bytes) } else { bytes };
                transmute::<__m512i, [i32; SIDE / 4]>(_mm512_srai_epi16::<8>(raised))
            };
        }
        for (quad, weights) in tile.0.iter().enumerate() {
            next.fetch(4 * tile.0.len());
            next.fetch(4 * tile.0.len());
            // SAFETY: as in `load`.
            let mut wide = unsafe { transmute::<[[u8; 4]; SIDE], [__m512i; 4]>(*weights) };
            for wide in &mut wide {
                *wide = match half {
                    0 => _mm512_and_si512(*wide, _mm512_set1_epi16(0xff)),
                    _ => _mm512_srli_epi16::<8>(*wide),
                };
            }
            for row in 0..N {
                let pair = _mm512_set1_epi32(inputs[row][quad]);
                for part in 0..4 {
                    totals[row][part] =
                        _mm512_add_epi32(totals[row][part], _mm512_madd_epi16(wide[part], pair));
                }
            }
        }
    }
    for row in 0..N {
        add_scaled(&mut sums[row], totals[row], rows[row].scale);
    }
}
