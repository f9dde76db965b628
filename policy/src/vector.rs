//! Arithmetic on flat vectors of weights and gradients. It is in this crate because the others are not optimised in dev builds.

const ADAMW_EPSILON: f32 = 1e-8;

#[derive(Clone, Debug, PartialEq)]
pub struct AdamW {
    pub updates: u32,
    pub exp_avg: Vec<f32>,
    pub exp_avg_sq: Vec<f32>,
}

pub struct AdamWParams {
    pub learning_rate: f32,
    pub betas: [f32; 2],
    pub weight_decay: f32,
    /// A gradient with a larger norm is scaled down to this.
    pub max_grad_norm: f32,
}

impl AdamW {
    pub fn new(size: usize) -> Self {
        Self { updates: 0, exp_avg: vec![0.0; size], exp_avg_sq: vec![0.0; size] }
    }

    pub fn update(&mut self, weights: &mut [f32], gradient: &[f32], params: &AdamWParams) {
        self.updates += 1;
        let [beta1, beta2] = params.betas;
        let clip_scale = (params.max_grad_norm / (norm(gradient) as f32 + 1e-6)).min(1.0);
        let bias_correction = |beta: f32| 1.0 - f64::from(beta).powf(self.updates.into()) as f32;
        let decay = 1.0 - params.learning_rate * params.weight_decay;
        let step_size = params.learning_rate / bias_correction(beta1);
        let rms_correction = bias_correction(beta2).sqrt().recip();
        let moments = self.exp_avg.iter_mut().zip(&mut self.exp_avg_sq);
        for ((weight, grad), (exp_avg, exp_avg_sq)) in weights.iter_mut().zip(gradient).zip(moments) {
            let grad = grad * clip_scale;
            *exp_avg = beta1 * *exp_avg + (1.0 - beta1) * grad;
            *exp_avg_sq = beta2 * *exp_avg_sq + (1.0 - beta2) * grad * grad;
            *weight =
                *weight * decay - step_size * *exp_avg / (exp_avg_sq.sqrt() * rms_correction + ADAMW_EPSILON);
        }
    }
}

pub fn norm(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

pub fn add_assign(sums: &mut [f32], parts: &[f32]) {
    for (sum, part) in sums.iter_mut().zip(parts) {
        *sum += part;
    }
}
