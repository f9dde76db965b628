//! Softmax and its derivative, over a row of logits or over attention's scores.
//!
//! Scores are laid out by page of keys, then by query.

use super::rows::{WIDTH, exp, sum};
use super::{Lanes, SIDE};

/// A NaN is passed over.
#[inline(always)]
fn raise(highest: &mut [f32; WIDTH], values: &[f32]) {
    for values in values.as_chunks::<WIDTH>().0 {
        for lane in 0..WIDTH {
            highest[lane] = if values[lane] > highest[lane] { values[lane] } else { highest[lane] };
        }
    }
}

#[inline(always)]
fn highest_of(values: impl IntoIterator<Item = f32>) -> f32 {
    values.into_iter().fold(f32::NEG_INFINITY, |highest, value| if value > highest { value } else { highest })
}

vectorised! {
    pub(crate) fn highest(values: &[f32]) -> f32 {
        let mut highest = [f32::NEG_INFINITY; WIDTH];
        raise(&mut highest, values);
        highest_of(highest.into_iter().chain(values.as_chunks::<WIDTH>().1.iter().copied()))
    }
}

vectorised! {
    /// Turns each logit into `exp((logit - highest) · scale)`, and gives their sum.
    pub(crate) fn weigh(logits: &mut [f32], highest: f32, scale: f32) -> f32 {
        logits.iter_mut().for_each(|logit| *logit = exp((*logit - highest) * scale));
        sum(logits, logits, |weight, _| weight)
    }
}

/// What a query's weights are relative to.
#[derive(Clone, Copy)]
pub(crate) struct Total {
    pub highest: f32,
    pub sum: f32,
}

vectorised! {
    /// Turns scores into weights, which are zero past the keys that each query sees.
    pub(crate) fn weigh_scores(scores: &mut [Lanes], seen: &[usize], scale: f32) -> Vec<Total> {
        let mut lanes = vec![[f32::NEG_INFINITY; WIDTH]; seen.len()];
        for (page, scores) in scores.chunks_mut(seen.len()).enumerate() {
            for ((scores, &seen), highest) in scores.iter_mut().zip(seen).zip(&mut lanes) {
                if seen < (page + 1) * SIDE {
                    scores[seen.saturating_sub(page * SIDE)..].fill(f32::NEG_INFINITY);
                }
                raise(highest, scores);
            }
        }
        let mut totals: Vec<_> = lanes.iter().map(|&lanes| Total { highest: highest_of(lanes), sum: 0.0 }).collect();
        lanes.fill([0.0; WIDTH]);
        for scores in scores.chunks_mut(seen.len()) {
            for ((scores, total), sums) in scores.iter_mut().zip(&totals).zip(&mut lanes) {
                let mut weights = *scores;
                for weight in &mut weights {
                    *weight = exp((*weight - total.highest) * scale);
                }
                *scores = weights;
                let mut added = *sums;
                for weights in weights.as_chunks::<WIDTH>().0 {
                    for lane in 0..WIDTH {
                        added[lane] += weights[lane];
                    }
                }
                *sums = added;
            }
        }
        totals.iter_mut().zip(lanes).for_each(|(total, sums)| total.sum = sums.iter().sum());
        totals
    }
}

vectorised! {
    /// Turns the shares' gradient into the scores'. Gives each query's mean of the former.
    pub(crate) fn backward_by_query(gradient: &mut [Lanes], weights: &[Lanes], totals: &[Total], scale: f32) -> Vec<f32> {
        let mut sums = vec![[0.0; SIDE]; totals.len()];
        for (gradient, weights) in gradient.chunks(totals.len()).zip(weights.chunks(totals.len())) {
            for ((gradient, weights), sums) in gradient.iter().zip(weights).zip(&mut sums) {
                for lane in 0..SIDE {
                    sums[lane] += gradient[lane] * weights[lane];
                }
            }
        }
        let means: Vec<f32> = sums.iter().zip(totals).map(|(sums, total)| sum(sums, sums, |sum, _| sum) / total.sum).collect();
        for (gradient, weights) in gradient.chunks_mut(totals.len()).zip(weights.chunks(totals.len())) {
            for ((gradient, weights), (total, &mean)) in gradient.iter_mut().zip(weights).zip(totals.iter().zip(&means)) {
                let factor = scale / total.sum;
                for lane in 0..SIDE {
                    gradient[lane] = (gradient[lane] - mean) * weights[lane] * factor;
                }
            }
        }
        means
    }
}

/// What [`backward_by_query`] found for a page of queries.
#[derive(Clone)]
pub(crate) struct Queries {
    /// Infinite where there is no query.
    pub log_sums: Lanes,
    pub means: Lanes,
}

vectorised! {
    /// The same with keys for rows and queries for lanes: turns scores into shares, and the shares'
    /// gradient into the scores'. The first key is the first page's `first_key`.
    pub(crate) fn backward_by_key(gradient: &mut [Lanes], scores: &mut [Lanes], queries: &[Queries], first_key: usize, scale: f32) {
        let keys = scores.len() / queries.len();
        for (key, scores) in scores[..keys].iter_mut().enumerate() {
            scores[..first_key + key].fill(f32::NEG_INFINITY);
        }
        for ((gradient, scores), queries) in gradient.chunks_mut(keys).zip(scores.chunks_mut(keys)).zip(queries) {
            for (gradient, scores) in gradient.iter_mut().zip(scores) {
                for lane in 0..SIDE {
                    scores[lane] = exp(scores[lane] * scale - queries.log_sums[lane]);
                    gradient[lane] = (gradient[lane] - queries.means[lane]) * scores[lane] * scale;
                }
            }
        }
    }
}
