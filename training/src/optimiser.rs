//! AdamW with gradient clipping by norm, and the learning-rate schedules.

use std::f32::consts::PI;

use crate::recipe::{Schedule, Stage};

const EPSILON: f32 = 1e-8;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AdamW {
    pub updates: u32,
    pub exp_avg: Vec<f32>,
    pub exp_avg_sq: Vec<f32>,
}

impl AdamW {
    pub fn new(size: usize) -> Self {
        Self { updates: 0, exp_avg: vec![0.0; size], exp_avg_sq: vec![0.0; size] }
    }

    /// `step` counts from 0 within the stage.
    pub fn update(&mut self, weights: &mut [f32], gradient: &[f32], stage: &Stage, step: usize) {
        self.updates += 1;
        let rate = learning_rate(stage, step);
        let [beta1, beta2] = stage.betas;
        let clip_scale = (stage.max_grad_norm / (norm(gradient) as f32 + 1e-6)).min(1.0);
        let bias_correction = |beta: f32| 1.0 - f64::from(beta).powf(self.updates.into()) as f32;
        let decay = 1.0 - rate * stage.weight_decay;
        let step_size = rate / bias_correction(beta1);
        let rms_correction = bias_correction(beta2).sqrt().recip();
        let moments = self.exp_avg.iter_mut().zip(&mut self.exp_avg_sq);
        for ((weight, grad), (exp_avg, exp_avg_sq)) in weights.iter_mut().zip(gradient).zip(moments) {
            let grad = grad * clip_scale;
            *exp_avg = beta1 * *exp_avg + (1.0 - beta1) * grad;
            *exp_avg_sq = beta2 * *exp_avg_sq + (1.0 - beta2) * grad * grad;
            *weight = *weight * decay - step_size * *exp_avg / (exp_avg_sq.sqrt() * rms_correction + EPSILON);
        }
    }
}

pub(crate) fn norm(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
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
