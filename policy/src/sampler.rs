//! Chooses the next token.

use crate::kernel::softmax;

/// Samples a token and its logprob from `[vocab_size]` logits, which it overwrites, or returns `None` if no
/// token is possible. Temperature zero decodes greedily, and gives the logprob at temperature one.
pub(crate) fn sample(logits: &mut [f32], temperature: f32, random: &mut fastrand::Rng) -> Option<(u32, f32)> {
    let max = Some(softmax::max(logits)).filter(|max| max.is_finite())?;
    let argmax = logits.iter().position(|&logit| logit == max)? as u32;
    if is_greedy(temperature) {
        return Some((argmax, -softmax::exp_and_sum(logits, max, 1.0).max(1.0).ln()));
    }
    let total =
        Some(softmax::exp_and_sum(logits, max, temperature.recip())).filter(|total| total.is_finite())?;
    let mut remaining = random.f64() * f64::from(total);
    let drawn = logits.iter().position(|&weight| {
        remaining -= f64::from(weight);
        remaining < 0.0
    });
    let id = drawn.map_or(argmax, |id| id as u32);
    Some((id, (logits[id as usize] / total).ln()))
}

pub(crate) fn is_greedy(temperature: f32) -> bool {
    temperature < f32::MIN_POSITIVE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_follow_the_temperature_and_skip_masked_tokens() {
        let logits = [0.0, f32::NEG_INFINITY, 3f32.ln()];
        let mut random = fastrand::Rng::with_seed(0);
        let mut share_of_last = |temperature| {
            let draws: Vec<u32> =
                (0..4000).map(|_| sample(&mut logits.clone(), temperature, &mut random).unwrap().0).collect();
            assert!(!draws.contains(&1));
            draws.iter().filter(|&&id| id == 2).count() as f64 / 4000.0
        };
        assert_eq!(share_of_last(0.0), 1.0);
        assert!((share_of_last(1.0) - 0.75).abs() < 0.03);
        assert!((share_of_last(0.5) - 0.9).abs() < 0.03);
        let (_, greedy) = sample(&mut logits.clone(), 0.0, &mut random).unwrap();
        assert!((greedy.exp() - 0.75).abs() < 1e-3);
        assert_eq!(sample(&mut [f32::NAN], 0.0, &mut random), None);
    }
}
