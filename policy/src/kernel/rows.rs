//! Row-wise kernels: RMSNorm, RoPE and SwiGLU, each with its backward pass.

pub(super) const WIDTH: usize = 16;
/// Adding this to a small number leaves the nearest integer in the lowest bits.
pub(super) const ROUNDER: f32 = 12_582_912.0;

/// The relative error is under 3e-7, and a power under -87 gives zero. `f32::exp` does not vectorise.
#[inline(always)]
pub(super) fn exp(power: f32) -> f32 {
    const LIMIT: f32 = 87.0;
    // ln 2 is split in two parts, the first of which multiplies exactly.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let capped = if power > LIMIT { LIMIT } else { power };
    let shifted = capped * std::f32::consts::LOG2_E + ROUNDER;
    let exponent = shifted - ROUNDER;
    let rest = capped - exponent * LN_2[0] - exponent * LN_2[1];
    let tail = 1.0 / 6.0 + rest * (1.0 / 24.0 + rest * (1.0 / 120.0 + rest * (1.0 / 720.0)));
    let series = 1.0 + rest * (1.0 + rest * (0.5 + rest * tail));
    let value = series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if power < -LIMIT { 0.0 } else { value }
}

/// Sums `term` over two rows. It sums in lanes, since a single running sum would not vectorise.
#[inline(always)]
pub(super) fn sum(first: &[f32], second: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((first, first_rest), (second, second_rest)) =
        (first.as_chunks::<WIDTH>(), second.as_chunks::<WIDTH>());
    let mut sums = [0.0; WIDTH];
    for (first, second) in first.iter().zip(second) {
        for lane in 0..WIDTH {
            sums[lane] += term(first[lane], second[lane]);
        }
    }
    let rest = first_rest.iter().zip(second_rest).map(|(&first, &second)| term(first, second));
    sums.into_iter().chain(rest).sum()
}

#[inline(always)]
fn inverse_rms(row: &[f32], eps: f32) -> f32 {
    (sum(row, row, |a, b| a * b) / row.len() as f32 + eps).sqrt().recip()
}

vectorised! {
    pub(crate) fn scale_columns(rows: &mut [f32], scales: &[f32]) {
        for row in rows.chunks_mut(scales.len()) {
            row.iter_mut().zip(scales).for_each(|(value, scale)| *value *= scale);
        }
    }
}

vectorised! {
    pub(crate) fn add(sums: &mut [f32], values: &[f32]) {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }
}

vectorised! {
    pub(crate) fn rms_norm(rows: &mut [f32], weight: &[f32], eps: f32) {
        for row in rows.chunks_mut(weight.len()) {
            let scale = inverse_rms(row, eps);
            row.iter_mut().zip(weight).for_each(|(value, weight)| *value = *value * scale * weight);
        }
    }
}

vectorised! {
    /// Turns the output's gradient into the input's.
    pub(crate) fn rms_norm_backward(gradient: &mut [f32], input: &[f32], weight: &[f32], eps: f32) {
        for (gradient, input) in gradient.chunks_mut(weight.len()).zip(input.chunks(weight.len())) {
            let scale = inverse_rms(input, eps);
            gradient.iter_mut().zip(weight).for_each(|(grad, weight)| *grad *= weight * scale);
            let projection = sum(gradient, input, |a, b| a * b) * scale * scale / weight.len() as f32;
            gradient.iter_mut().zip(input).for_each(|(grad, input)| *grad -= input * projection);
        }
    }
}

vectorised! {
    pub(crate) fn rms_norm_weight_gradient(gradient: &[f32], input: &[f32], size: usize, eps: f32) -> Vec<f32> {
        let mut sums = vec![0.0; size];
        for (gradient, input) in gradient.chunks(size).zip(input.chunks(size)) {
            let scale = inverse_rms(input, eps);
            sums.iter_mut().zip(gradient).zip(input).for_each(|((sum, grad), input)| *sum += grad * input * scale);
        }
        sums
    }
}

vectorised! {
    /// Rotates each head of one token by its cosines and then sines. A `direction` of -1 rotates back.
    pub(crate) fn rotate(heads: &mut [f32], cos_sin: &[f32], direction: f32) {
        let (cosines, sines) = cos_sin.split_at(cos_sin.len() / 2);
        for head in heads.chunks_mut(cos_sin.len()) {
            let (firsts, seconds) = head.split_at_mut(cosines.len());
            for ((first, second), (cos, sin)) in firsts.iter_mut().zip(seconds).zip(cosines.iter().zip(sines)) {
                let sin = sin * direction;
                (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
            }
        }
    }
}

vectorised! {
    /// Multiplies each value by its gate's SiLU.
    pub(crate) fn swiglu(values: &mut [f32], gates: &[f32]) {
        for (value, &gate) in values.iter_mut().zip(gates) {
            *value *= gate / (1.0 + exp(-gate));
        }
    }
}

vectorised! {
    /// Turns both inputs into their gradients.
    pub(crate) fn swiglu_backward(values: &mut [f32], gates: &mut [f32], gradient: &[f32]) {
        for ((value, gate), grad) in values.iter_mut().zip(gates).zip(gradient) {
            let sigmoid = (1.0 + exp(-*gate)).recip();
            (*value, *gate) = (grad * *gate * sigmoid, grad * *value * sigmoid * (1.0 + *gate * (1.0 - sigmoid)));
        }
    }
}
