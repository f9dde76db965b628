//! Means over questions, and their confidence intervals.

use serde::Serialize;

const RESAMPLES: usize = 4000;

/// A 95% percentile bootstrap interval, over questions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Interval {
    /// Its lower end.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

/// Returns `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

/// Returns the mean's interval, or `None` for a single value. The seed is fixed, so the result is repeatable.
pub(super) fn bootstrap_interval(values: &[f64]) -> Option<Interval> {
    if values.len() < 2 {
        return None;
    }
    let mut random = fastrand::Rng::with_seed(0);
    let resample = |_| mean(values.iter().map(|_| values[random.u32(..values.len() as u32) as usize]));
    let mut means: Vec<f64> = (0..RESAMPLES).filter_map(resample).collect();
    means.sort_by(f64::total_cmp);
    Some(Interval { low: means[RESAMPLES / 40], high: means[RESAMPLES - 1 - RESAMPLES / 40] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_of_a_share_is_near_the_normal_one() {
        let values = Vec::from_iter((0..400).map(|at| f64::from(at % 4 == 0)));
        let Interval { low, high } = bootstrap_interval(&values).unwrap();
        let margin = 1.96 * (0.25_f64 * 0.75 / 400.0).sqrt();
        assert!((low - (0.25 - margin)).abs() < 0.004, "{low}");
        assert!((high - (0.25 + margin)).abs() < 0.004, "{high}");
        assert_eq!(bootstrap_interval(&[1.0]), None);
    }
}
