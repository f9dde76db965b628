//! Chooses the next token.

/// The likeliest token at temperature zero, and otherwise a draw. `None` if no token is possible.
pub(crate) fn sample(logits: &[f32], temperature: f32, random: &mut fastrand::Rng) -> Option<u32> {
    let possible = || logits.iter().copied().zip(0..).filter(|(logit, _)| logit.is_finite());
    let (best, likeliest) = possible().reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    if temperature <= 0.0 {
        return Some(likeliest);
    }
    let weight = |logit: f32| f64::from(((logit - best) / temperature).exp());
    let mut remaining = random.f64() * possible().map(|(logit, _)| weight(logit)).sum::<f64>();
    let drawn = possible().find(|&(logit, _)| {
        remaining -= weight(logit);
        remaining < 0.0
    });
    Some(drawn.map_or(likeliest, |(_, id)| id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_tempered_distribution_and_skip_what_is_ruled_out() {
        let logits = [0.0, f32::NEG_INFINITY, 3f32.ln()];
        let mut random = fastrand::Rng::with_seed(0);
        let mut share_of_last = |temperature| {
            let draws: Vec<u32> =
                (0..4000).map(|_| sample(&logits, temperature, &mut random).unwrap()).collect();
            assert!(!draws.contains(&1));
            draws.iter().filter(|&&id| id == 2).count() as f64 / 4000.0
        };
        assert_eq!(share_of_last(0.0), 1.0);
        assert!((share_of_last(1.0) - 0.75).abs() < 0.03);
        assert!((share_of_last(0.5) - 0.9).abs() < 0.03);
        assert_eq!(sample(&[f32::NAN], 0.0, &mut random), None);
    }
}
