//! The SFT and GRPO losses, as pure functions of log-probabilities.
//!
//! GRPO (DeepSeekMath, <https://arxiv.org/abs/2402.03300>) departs from the published algorithms in these ways:
//! - The loss is averaged over all of a batch's scored tokens, as in DR Tulu, and not over each rollout first.
//! - The advantage is not divided by the group's standard deviation, unless `advantage = "deviation"`.
//! - Zero-variance groups are dropped, unless `drop_flat_groups = false`.
//! - The importance ratio is per token. With `ratio = "rollout"` it is Argus's product over a rollout's calls.
//! - The old policy's log-probabilities are those that the sampler recorded. They are not computed again.
//! - Tokens that a schema forced are not scored, and the rest are scored under the sampler's temperature and mask.
//! - Log-ratios are clamped to ±20, since their exponentials would overflow.
//! - Unlike Argus, planning gets no gradient, since a group shares its first round.
//!
//! Each function adds one item to the batch's running `totals`. It returns those and ∂loss/∂logprob for each token.

use crate::recipe::{Grpo, Ratio};

const MAX_LOG_RATIO: f64 = 20.0;

/// One rollout. Each slice has an entry for each scored token.
pub(crate) struct LossInputs<'a> {
    pub advantage: f64,
    /// These come from the weights that are being updated.
    pub trainer_logprobs: &'a [f64],
    /// These come from the weights that sampled the rollout, which may be some steps older.
    pub inference_logprobs: &'a [f64],
    /// These come from the weights that the stage began with.
    pub reference_logprobs: &'a [f64],
}

/// Every field but `tokens` is a mean over the batch's scored tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct LossMetrics {
    pub loss: f64,
    /// The k3 estimate of the KL divergence from the reference.
    pub kl: f64,
    pub clip_fraction: f64,
    /// The absolute difference between the trainer's and the sampler's log-probabilities.
    pub mismatch: f64,
    pub tokens: usize,
}

impl LossMetrics {
    /// Combines two batches: their losses are added, and their other means are pooled.
    pub fn merge(self, other: Self) -> Self {
        let tokens = self.tokens + other.tokens;
        let pooled = |a: f64, b: f64| a + (b - a) * other.tokens as f64 / tokens.max(1) as f64;
        Self {
            loss: self.loss + other.loss,
            kl: pooled(self.kl, other.kl),
            clip_fraction: pooled(self.clip_fraction, other.clip_fraction),
            mismatch: pooled(self.mismatch, other.mismatch),
            tokens,
        }
    }
}

pub(crate) fn sft_loss(trainer_logprobs: &[f64], mut totals: LossMetrics) -> (LossMetrics, Vec<f64>) {
    totals.loss -= trainer_logprobs.iter().sum::<f64>() / totals.tokens as f64;
    (totals, vec![-1.0 / totals.tokens as f64; trainer_logprobs.len()])
}

pub(crate) fn grpo_loss(
    inputs: LossInputs,
    config: &Grpo,
    mut totals: LossMetrics,
) -> (LossMetrics, Vec<f64>) {
    let LossInputs { advantage, trainer_logprobs, inference_logprobs, reference_logprobs } = inputs;
    let log_ratios: Vec<f64> = trainer_logprobs.iter().zip(inference_logprobs).map(|(a, b)| a - b).collect();
    let token_weight = (totals.tokens as f64).recip();
    let mut logprob_grads = Vec::new();

    // The clipped surrogate objective. The tokens of a span share one importance ratio.
    let span_length = if config.ratio == Ratio::Token { 1 } else { log_ratios.len().max(1) };
    for span in log_ratios.chunks(span_length) {
        let (log_ratio, clamp_grad) = clamp_log_ratio(span.iter().sum());
        let importance_ratio = log_ratio.exp();
        let unclipped = importance_ratio * advantage;
        let clipped = importance_ratio.clamp(1.0 - config.epsilon, 1.0 + config.epsilon) * advantage;
        let is_clipped = clipped < unclipped;
        totals.loss -= token_weight * if is_clipped { clipped } else { unclipped };
        totals.clip_fraction += token_weight * f64::from(is_clipped) * span.len() as f64;
        let grad = if is_clipped { 0.0 } else { -token_weight * unclipped * clamp_grad };
        logprob_grads.extend(std::iter::repeat_n(grad, span.len()));
    }

    // The KL penalty.
    for (token, grad) in logprob_grads.iter_mut().enumerate() {
        let (log_ratio, clamp_grad) = clamp_log_ratio(trainer_logprobs[token] - reference_logprobs[token]);
        let k3 = (-log_ratio).exp_m1() + log_ratio;
        totals.loss += token_weight * config.beta * k3;
        totals.kl += token_weight * k3;
        totals.mismatch += token_weight * log_ratios[token].abs();
        *grad -= token_weight * config.beta * (-log_ratio).exp_m1() * clamp_grad;
    }
    (totals, logprob_grads)
}

/// Returns the clamped value and the clamp's derivative, which is 1 or 0.
fn clamp_log_ratio(log_ratio: f64) -> (f64, f64) {
    (log_ratio.clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO), f64::from(log_ratio.abs() <= MAX_LOG_RATIO))
}
