//! The losses, and their gradients over a batch that is run a pack at a time.
//!
//! Every loss is a sum over tokens, divided by the whole batch's count of them.

use std::sync::Arc;

use corrobora_policy::{Adapter, Network, Sample, Token};

use crate::recipe::{Grpo, Ratio};
use crate::teaching::Course;

/// Beyond this a log-ratio counts as this, and has no slope.
const MOST_LOG_RATIO: f64 = 20.0;

/// A rollout's calls, which share its advantage.
#[derive(Clone)]
pub(crate) struct Episode<Call = Sample> {
    pub advantage: f64,
    pub calls: Vec<Call>,
}

pub(crate) enum Batch {
    Lessons(Course),
    Episodes { episodes: Vec<Episode>, reference: Arc<Adapter>, settings: Grpo },
}

/// Means over tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Measures {
    pub loss: f64,
    pub kl: f64,
    pub clipped: f64,
    /// How far the log-probabilities are from the sampler's.
    pub mismatch: f64,
    /// Not a mean, but how many were scored.
    pub tokens: usize,
}

impl Measures {
    /// Of two batches whose losses are added.
    pub fn and(self, other: Self) -> Self {
        let tokens = self.tokens + other.tokens;
        let pooled =
            |own: f64, others: f64| own + (others - own) * other.tokens as f64 / tokens.max(1) as f64;
        Self {
            loss: self.loss + other.loss,
            kl: pooled(self.kl, other.kl),
            clipped: pooled(self.clipped, other.clipped),
            mismatch: pooled(self.mismatch, other.mismatch),
            tokens,
        }
    }
}

impl Batch {
    /// A pack has at most `pack_tokens`, unless one lesson or episode alone has more.
    pub fn gradient(
        &self,
        network: &Network,
        adapter: &Adapter,
        pack_tokens: usize,
    ) -> Result<(Vec<f32>, Measures), String> {
        let items: Vec<Vec<&[Token]>> = match self {
            Self::Lessons(lessons) => {
                lessons.iter().map(|it| it.iter().map(Vec::as_slice).collect()).collect()
            }
            Self::Episodes { episodes, .. } => {
                episodes.iter().map(|it| it.calls.iter().map(Sample::tokens).collect()).collect()
            }
        };
        let tokens = items.iter().flatten().map(|tokens| scored(tokens)).sum();
        let (mut gradient, mut measures) =
            (vec![0.0; adapter.values().len()], Measures { tokens, ..Measures::default() });
        for pack in Pack::all(&items, pack_tokens).iter().filter(|pack| pack.scored > 0) {
            let anchors = match self {
                Self::Episodes { reference, settings, .. } if settings.beta > 0.0 => {
                    Some(network.log_probabilities(Some(reference), &pack.sequences)?)
                }
                _ => None,
            };
            let slopes = |scores: &[f32]| {
                let mut slopes = vec![0.0; scores.len()];
                for (item, places) in &pack.items {
                    let of = |all: &[f32]| places.iter().map(|&at| f64::from(all[at])).collect::<Vec<_>>();
                    let own = self.assess(
                        *item,
                        &of(scores),
                        &of(anchors.as_deref().unwrap_or(scores)),
                        &mut measures,
                    );
                    places.iter().zip(own).for_each(|(&at, slope)| slopes[at] += slope as f32);
                }
                slopes
            };
            let part = network.gradient(adapter, &pack.sequences, slopes)?;
            gradient.iter_mut().zip(part).for_each(|(sum, part)| *sum += part);
        }
        Ok((gradient, measures))
    }

    fn assess(&self, item: usize, scores: &[f64], anchors: &[f64], measures: &mut Measures) -> Vec<f64> {
        let Self::Episodes { episodes, settings, .. } = self else {
            measures.loss -= scores.iter().sum::<f64>() / measures.tokens as f64;
            return vec![-1.0 / measures.tokens as f64; scores.len()];
        };
        let sampled = episodes[item].calls.iter().flat_map(Sample::log_probabilities);
        let drifts: Vec<f64> =
            scores.iter().zip(sampled).map(|(score, &sampled)| score - f64::from(sampled)).collect();
        let distances: Vec<f64> = scores.iter().zip(anchors).map(|(score, anchor)| score - anchor).collect();
        grpo(episodes[item].advantage, &drifts, &distances, settings, measures)
    }
}

/// One rollout's slopes. `drifts` are log-ratios to the policy that sampled it, and `distances` to the reference.
pub(crate) fn grpo(
    advantage: f64,
    drifts: &[f64],
    distances: &[f64],
    settings: &Grpo,
    measures: &mut Measures,
) -> Vec<f64> {
    let limited = |log_ratio: f64| {
        (log_ratio.clamp(-MOST_LOG_RATIO, MOST_LOG_RATIO), f64::from(log_ratio.abs() <= MOST_LOG_RATIO))
    };
    let (share, mut slopes) = ((measures.tokens as f64).recip(), Vec::new());
    for span in drifts.chunks(if settings.ratio == Ratio::Token { 1 } else { drifts.len().max(1) }) {
        let (log_ratio, has_slope) = limited(span.iter().sum());
        let gain = log_ratio.exp() * advantage;
        let capped = log_ratio.exp().clamp(1.0 - settings.epsilon, 1.0 + settings.epsilon) * advantage;
        let is_clipped = capped < gain;
        measures.loss -= share * if is_clipped { capped } else { gain };
        measures.clipped += share * f64::from(is_clipped) * span.len() as f64;
        slopes.resize(slopes.len() + span.len(), if is_clipped { 0.0 } else { -share * gain * has_slope });
    }
    for ((slope, &distance), drift) in slopes.iter_mut().zip(distances).zip(drifts) {
        let (distance, has_slope) = limited(distance);
        let k3 = (-distance).exp_m1() + distance;
        measures.loss += share * settings.beta * k3;
        measures.kl += share * k3;
        measures.mismatch += share * drift.abs();
        *slope -= share * settings.beta * (-distance).exp_m1() * has_slope;
    }
    slopes
}

fn scored(tokens: &[Token]) -> usize {
    tokens.iter().filter(|token| token.choice.is_some()).count()
}

/// Whole lessons or episodes that are run together. Rollouts of a group often make the same call and
/// get the same reply, which is then run once.
#[derive(Default)]
struct Pack<'a> {
    sequences: Vec<&'a [Token]>,
    /// For each sequence, where its scores start.
    starts: Vec<usize>,
    scored: usize,
    /// Each with the places of its tokens' scores.
    items: Vec<(usize, Vec<usize>)>,
}

impl<'a> Pack<'a> {
    fn all(items: &[Vec<&'a [Token]>], most_tokens: usize) -> Vec<Self> {
        let (mut packs, mut open) = (Vec::new(), Self::default());
        for (item, calls) in items.iter().enumerate() {
            let new = calls.iter().filter(|call| !open.sequences.contains(call));
            if open.sequences.iter().chain(new).map(|tokens| tokens.len()).sum::<usize>() > most_tokens {
                packs.push(std::mem::take(&mut open));
            }
            let places =
                calls.iter().filter(|call| scored(call) > 0).flat_map(|call| open.place(call)).collect();
            open.items.push((item, places));
        }
        packs.push(open);
        packs
    }

    fn place(&mut self, call: &'a [Token]) -> std::ops::Range<usize> {
        let at = self.sequences.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.sequences.push(call);
            self.starts.push(self.scored);
            self.scored += scored(call);
            self.starts.len() - 1
        });
        self.starts[at]..self.starts[at] + scored(call)
    }
}
