//! The optimiser's parameters at each step of a stage.

use std::f32::consts::PI;

use corrobora_policy::vector::AdamWParams;

use crate::recipe::{Schedule, Stage};

/// `step` counts from 0 within the stage.
pub(crate) fn params(stage: &Stage, step: usize) -> AdamWParams {
    let &Stage { betas, weight_decay, max_grad_norm, .. } = stage;
    AdamWParams { learning_rate: learning_rate(stage, step), betas, weight_decay, max_grad_norm }
}

/// The rate rises through the warm-up, and then stays constant or decays towards zero at the stage's end.
pub(crate) fn learning_rate(stage: &Stage, step: usize) -> f32 {
    let Some(since_warmup) = step.checked_sub(stage.warmup_steps) else {
        return stage.learning_rate * (step + 1) as f32 / stage.warmup_steps as f32;
    };
    let progress = since_warmup as f32 / stage.steps.get().saturating_sub(stage.warmup_steps).max(1) as f32;
    let factor = match stage.schedule {
        Schedule::Constant => 1.0,
        Schedule::Linear => 1.0 - progress,
        Schedule::Cosine => (1.0 + (PI * progress).cos()) / 2.0,
    };
    stage.learning_rate * factor
}
