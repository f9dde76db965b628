//! Small f32 matrix products for LoRA. Unlike a general library, they sum each row in one fixed order.

const COLUMNS: usize = 16;
const ROWS: usize = 6;

vectorised! {
    /// Adds `scale · left · right` to `sums`, where `right` and `sums` are `width` wide.
    pub(crate) fn add_product(sums: &mut [f32], left: &[f32], right: &[f32], width: usize, scale: f32) {
        let (depth, strips) = (right.len() / width, width.div_ceil(COLUMNS));
        let mut padded = Vec::new();
        if !width.is_multiple_of(COLUMNS) {
            for row in right.chunks(width) {
                padded.extend_from_slice(row);
                padded.resize(padded.len().next_multiple_of(COLUMNS), 0.0);
            }
        }
        let right: &[[f32; COLUMNS]] = if padded.is_empty() { right } else { &padded }.as_chunks().0;
        for (sums, left) in sums.chunks_mut(ROWS * width).zip(left.chunks(ROWS * depth)) {
            // A short last batch repeats its last row.
            let row = |at: usize| &left[(at * depth).min(left.len() - depth)..][..depth];
            let left: [&[f32]; ROWS] = [row(0), row(1), row(2), row(3), row(4), row(5)];
            for strip in 0..strips {
                let mut totals = [[0.0; COLUMNS]; ROWS];
                for at in 0..depth {
                    let weights = right[at * strips + strip];
                    for row in 0..ROWS {
                        totals[row] = mul_add_lanes(totals[row], weights, left[row][at]);
                    }
                }
                for (sums, totals) in sums.chunks_mut(width).zip(totals) {
                    match sums[strip * COLUMNS..].first_chunk_mut() {
                        Some(sums) => *sums = mul_add_lanes(*sums, totals, scale),
                        None => sums[strip * COLUMNS..].iter_mut().zip(totals).for_each(|(sum, total)| *sum += total * scale),
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn mul_add_lanes(mut sums: [f32; COLUMNS], values: [f32; COLUMNS], factor: f32) -> [f32; COLUMNS] {
    for at in 0..COLUMNS {
        sums[at] = values[at].mul_add(factor, sums[at]);
    }
    sums
}

pub(crate) fn transposed(values: &[f32], width: usize) -> Vec<f32> {
    let mut transposed = Vec::with_capacity(values.len());
    for column in 0..width {
        transposed.extend(values[column..].iter().step_by(width));
    }
    transposed
}
