//! Softmax and its backward pass, over a row of logits or over attention scores.
//!
//! Scores are laid out as `[pages, queries, SIDE keys]`.

use super::rows::{WIDTH, exp, sum};
use super::{Lanes, SIDE};

/// Updates a running maximum in each lane, and ignores NaNs.
#[inline(always)]
fn update_max(max: &mut [f32; WIDTH], values: &[f32]) {
    for values in values.as_chunks::<WIDTH>().0 {
        for lane in 0..WIDTH {
            max[lane] = if values[lane] > max[lane] { values[lane] } else { max[lane] };
        }
    }
}

#[inline(always)]
fn max_of(values: impl IntoIterator<Item = f32>) -> f32 {
    values.into_iter().fold(f32::NEG_INFINITY, |max, value| if value > max { value } else { max })
}

vectorised! {
    pub(crate) fn max(values: &[f32]) -> f32 {
        let mut max = [f32::NEG_INFINITY; WIDTH];
        update_max(&mut max, values);
        max_of(max.into_iter().chain(values.as_chunks::<WIDTH>().1.iter().copied()))
    }
}

vectorised! {
    /// Turns each logit into `exp((logit - max) · scale)`, and returns their sum.
    pub(crate) fn exp_and_sum(logits: &mut [f32], max: f32, scale: f32) -> f32 {
        logits.iter_mut().for_each(|logit| *logit = exp((*logit - max) * scale));
        sum(logits, logits, |weight, _| weight)
    }
}

/// One query's greatest score, and the sum of its unnormalised weights.
#[derive(Clone, Copy)]
pub(crate) struct SoftmaxStats {
    pub max: f32,
    pub sum: f32,
}

vectorised! {
    /// Turns scores into unnormalised weights, which are zero past the keys that each query attends to.
    pub(crate) fn exp_scores(scores: &mut [Lanes], visible: &[usize], scale: f32) -> Vec<SoftmaxStats> {
        let mut lanes = vec![[f32::NEG_INFINITY; WIDTH]; visible.len()];
        for (page, scores) in scores.chunks_mut(visible.len()).enumerate() {
            for ((scores, &visible), max) in scores.iter_mut().zip(visible).zip(&mut lanes) {
                if visible < (page + 1) * SIDE {
                    scores[visible.saturating_sub(page * SIDE)..].fill(f32::NEG_INFINITY);
                }
                update_max(max, scores);
            }
        }
        let mut stats: Vec<_> = lanes.iter().map(|&lanes| SoftmaxStats { max: max_of(lanes), sum: 0.0 }).collect();
        lanes.fill([0.0; WIDTH]);
        for scores in scores.chunks_mut(visible.len()) {
            for ((scores, stats), sums) in scores.iter_mut().zip(&stats).zip(&mut lanes) {
                let mut weights = *scores;
                for weight in &mut weights {
                    *weight = exp((*weight - stats.max) * scale);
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
        stats.iter_mut().zip(lanes).for_each(|(stats, sums)| stats.sum = sums.iter().sum());
        stats
    }
}

vectorised! {
    /// Turns the probabilities' gradient into the scores'. Returns each query's weighted mean of the former.
    pub(crate) fn backward_by_query(gradient: &mut [Lanes], weights: &[Lanes], stats: &[SoftmaxStats], scale: f32) -> Vec<f32> {
        let mut sums = vec![[0.0; SIDE]; stats.len()];
        for (gradient, weights) in gradient.chunks(stats.len()).zip(weights.chunks(stats.len())) {
            for ((gradient, weights), sums) in gradient.iter().zip(weights).zip(&mut sums) {
                for lane in 0..SIDE {
                    sums[lane] += gradient[lane] * weights[lane];
                }
            }
        }
        let means: Vec<f32> = sums.iter().zip(stats).map(|(sums, stats)| sum(sums, sums, |sum, _| sum) / stats.sum).collect();
        for (gradient, weights) in gradient.chunks_mut(stats.len()).zip(weights.chunks(stats.len())) {
            for ((gradient, weights), (stats, &mean)) in gradient.iter_mut().zip(weights).zip(stats.iter().zip(&means)) {
                let factor = scale / stats.sum;
                for lane in 0..SIDE {
                    gradient[lane] = (gradient[lane] - mean) * weights[lane] * factor;
                }
            }
        }
        means
    }
}

/// The softmax statistics of a page of queries, which [`backward_by_key`] needs.
#[derive(Clone)]
pub(crate) struct PageStats {
    /// The log-sum-exp is infinite where there is no query.
    pub log_sums: Lanes,
    pub means: Lanes,
}

vectorised! {
    /// Does the same with keys as rows and queries as lanes: turns scores into probabilities, and their
    /// gradient into the scores'. The first key is at `first_key` in the first page.
    pub(crate) fn backward_by_key(gradient: &mut [Lanes], scores: &mut [Lanes], queries: &[PageStats], first_key: usize, scale: f32) {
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
