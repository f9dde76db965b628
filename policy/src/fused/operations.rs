//! Every fused operation but attention.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Matrix, Operation};
use crate::SamplingParams;
use crate::kernel::dense::{add_product, transposed};
use crate::kernel::product::{PackedMatrix, weight_gradient};
use crate::kernel::{rows, softmax};

/// A task takes this many rows, which is enough to be worth a thread.
const TASK_ROWS: usize = 24;
/// LoRA's backward tasks are larger, since each has its own partial gradient of the weights.
const GRADIENT_ROWS: usize = 66;

fn tasks(matrix: &Matrix) -> rayon::slice::Chunks<'_, f32> {
    matrix.values().par_chunks(TASK_ROWS * matrix.width())
}

fn tasks_mut(matrix: &mut Matrix) -> rayon::slice::ChunksMut<'_, f32> {
    let width = matrix.width();
    matrix.values_mut().par_chunks_mut(TASK_ROWS * width)
}

/// Maps `[tokens, inputs]` to `[tokens, outputs]` with frozen weights.
pub(crate) struct FrozenLinear(pub Arc<dyn PackedMatrix>);

impl Operation<1> for FrozenLinear {
    type Saved = ();

    fn save(&self, _: &[Matrix; 1]) {}

    fn forward(&self, [input]: [Matrix; 1]) -> Matrix {
        Matrix::new(self.0.forward(input.values()), self.0.shape()[0])
    }

    fn backward(&self, (): (), gradient: Matrix) -> [Matrix; 1] {
        [Matrix::new(self.0.backward(gradient.values()), self.0.shape()[1])]
    }
}

/// Takes `[input, placeholder]` and makes the same product. The weights' gradient goes to the placeholder.
pub(crate) struct TrainableLinear(pub Arc<dyn PackedMatrix>);

impl Operation<2> for TrainableLinear {
    type Saved = Matrix;

    fn save(&self, [input, _]: &[Matrix; 2]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [input, _]: [Matrix; 2]) -> Matrix {
        FrozenLinear(self.0.clone()).forward([input])
    }

    fn backward(&self, input: Matrix, gradient: Matrix) -> [Matrix; 2] {
        let grad_weight = weight_gradient(gradient.values(), input.values(), self.0.shape());
        let [grad_input] = FrozenLinear(self.0.clone()).backward((), gradient);
        [grad_input, Matrix::new(grad_weight, input.width())]
    }
}

/// Takes `[output, input, lora_a, lora_b]`, and adds `scale · (input · lora_a) · lora_b` to some output rows.
pub(crate) struct AddLora {
    pub rows: Range<usize>,
    pub scale: f32,
}

impl AddLora {
    fn part(&self, width: usize) -> Range<usize> {
        self.rows.start * width..self.rows.end * width
    }
}

fn product(left: &[f32], right: &[f32], width: usize, scale: f32) -> Vec<f32> {
    let mut sums = vec![0.0; left.len() / (right.len() / width) * width];
    add_product(&mut sums, left, right, width, scale);
    sums
}

impl Operation<4> for AddLora {
    type Saved = [Matrix; 3];

    fn save(&self, [_, input, lora_a, lora_b]: &[Matrix; 4]) -> [Matrix; 3] {
        [input.clone(), lora_a.clone(), lora_b.clone()]
    }

    fn forward(&self, [mut output, input, lora_a, lora_b]: [Matrix; 4]) -> Matrix {
        let (inputs, outputs) = (input.width(), output.width());
        let tasks = output.values_mut()[self.part(outputs)].par_chunks_mut(TASK_ROWS * outputs);
        tasks.zip(input.values()[self.part(inputs)].par_chunks(TASK_ROWS * inputs)).for_each(
            |(output, input)| {
                add_product(
                    output,
                    &product(input, lora_a.values(), lora_a.width(), self.scale),
                    lora_b.values(),
                    outputs,
                    1.0,
                );
            },
        );
        output
    }

    fn backward(&self, [input, lora_a, lora_b]: [Matrix; 3], gradient: Matrix) -> [Matrix; 4] {
        let (inputs, rank, outputs) = (input.width(), lora_a.width(), lora_b.width());
        let (a_t, b_t) = (transposed(lora_a.values(), rank), transposed(lora_b.values(), outputs));
        let mut grad_input = vec![0.0; input.values().len()];
        let partials: Vec<_> = grad_input[self.part(inputs)]
            .par_chunks_mut(GRADIENT_ROWS * inputs)
            .zip(input.values()[self.part(inputs)].par_chunks(GRADIENT_ROWS * inputs))
            .zip(gradient.values()[self.part(outputs)].par_chunks(GRADIENT_ROWS * outputs))
            .map(|((grad_input, input), gradient)| {
                let low = product(input, lora_a.values(), rank, self.scale);
                let grad_low = product(gradient, &b_t, rank, self.scale);
                add_product(grad_input, &grad_low, &a_t, inputs, 1.0);
                let grad_a = product(&transposed(&grad_low, rank), input, inputs, 1.0);
                [grad_a, product(&transposed(&low, rank), gradient, outputs, 1.0)]
            })
            .collect();
        let (mut grad_a, mut grad_b) = (vec![0.0; rank * inputs], vec![0.0; rank * outputs]);
        for [part_a, part_b] in partials {
            rows::add(&mut grad_a, &part_a);
            rows::add(&mut grad_b, &part_b);
        }
        let grad_a = Matrix::new(transposed(&grad_a, inputs), rank);
        [gradient, Matrix::new(grad_input, inputs), grad_a, Matrix::new(grad_b, outputs)]
    }
}

/// Applies RMSNorm to each run of a row that is as long as the frozen weight.
pub(crate) struct FrozenRmsNorm {
    pub weight: Matrix,
    pub eps: f32,
}

impl Operation<1> for FrozenRmsNorm {
    type Saved = Matrix;

    fn save(&self, [input]: &[Matrix; 1]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [mut input]: [Matrix; 1]) -> Matrix {
        tasks_mut(&mut input).for_each(|input| rows::rms_norm(input, self.weight.values(), self.eps));
        input
    }

    fn backward(&self, input: Matrix, mut gradient: Matrix) -> [Matrix; 1] {
        let tasks = tasks_mut(&mut gradient).zip(tasks(&input));
        tasks.for_each(|(gradient, input)| {
            rows::rms_norm_backward(gradient, input, self.weight.values(), self.eps)
        });
        [gradient]
    }
}

/// Takes `[input, weight]` and applies the same norm, with a gradient for the weight too.
pub(crate) struct TrainableRmsNorm(pub FrozenRmsNorm);

impl Operation<2> for TrainableRmsNorm {
    type Saved = Matrix;

    fn save(&self, [input, _]: &[Matrix; 2]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [input, _]: [Matrix; 2]) -> Matrix {
        self.0.forward([input])
    }

    fn backward(&self, input: Matrix, gradient: Matrix) -> [Matrix; 2] {
        let size = self.0.weight.width();
        let partial = |(gradient, input)| rows::rms_norm_weight_gradient(gradient, input, size, self.0.eps);
        let partials: Vec<_> = tasks(&gradient).zip(tasks(&input)).map(partial).collect();
        let mut grad_weight = vec![0.0; size];
        partials.iter().for_each(|partial| rows::add(&mut grad_weight, partial));
        let [grad_input] = self.0.backward(input, gradient);
        [grad_input, Matrix::new(grad_weight, size)]
    }
}

/// Applies RoPE, from a `[tokens, head_dim]` table of cosines and sines.
pub(crate) struct ApplyRope(pub Matrix);

impl ApplyRope {
    fn rotate(&self, mut heads: Matrix, direction: f32) -> Matrix {
        let width = heads.width();
        tasks_mut(&mut heads).zip(tasks(&self.0)).for_each(|(heads, cos_sin)| {
            for (heads, cos_sin) in heads.chunks_mut(width).zip(cos_sin.chunks(self.0.width())) {
                rows::rotate(heads, cos_sin, direction);
            }
        });
        heads
    }
}

impl Operation<1> for ApplyRope {
    type Saved = ();

    fn save(&self, _: &[Matrix; 1]) {}

    fn forward(&self, [heads]: [Matrix; 1]) -> Matrix {
        self.rotate(heads, 1.0)
    }

    fn backward(&self, (): (), gradient: Matrix) -> [Matrix; 1] {
        [self.rotate(gradient, -1.0)]
    }
}

/// Takes `[up, gate]`, each `[tokens, intermediate_size]`, and returns `up · silu(gate)`.
pub(crate) struct SwiGlu;

impl Operation<2> for SwiGlu {
    type Saved = [Matrix; 2];

    fn save(&self, inputs: &[Matrix; 2]) -> [Matrix; 2] {
        inputs.clone()
    }

    fn forward(&self, [mut up, gate]: [Matrix; 2]) -> Matrix {
        tasks_mut(&mut up).zip(tasks(&gate)).for_each(|(up, gate)| rows::swiglu(up, gate));
        up
    }

    fn backward(&self, [mut up, mut gate]: [Matrix; 2], gradient: Matrix) -> [Matrix; 2] {
        let tasks = tasks_mut(&mut up).zip(tasks_mut(&mut gate)).zip(tasks(&gradient));
        tasks.for_each(|((up, gate), gradient)| rows::swiglu_backward(up, gate, gradient));
        [up, gate]
    }
}

/// Maps `[tokens, vocab_size]` logits to the `[tokens, 1]` logprobs of their target tokens.
pub(crate) struct TargetLogprobs(pub Vec<(u32, SamplingParams)>);

impl Operation<1> for TargetLogprobs {
    type Saved = Matrix;

    fn save(&self, [logits]: &[Matrix; 1]) -> Matrix {
        logits.clone()
    }

    fn forward(&self, [logits]: [Matrix; 1]) -> Matrix {
        let logprob = |(logits, (target, params)): (&[f32], &(u32, SamplingParams))| {
            let (mut logits, scale) = (logits.to_vec(), params.temperature.recip());
            params.apply_mask(&mut logits);
            let max = softmax::max(&logits);
            (logits[*target as usize] - max) * scale - softmax::exp_and_sum(&mut logits, max, scale).ln()
        };
        Matrix::new(logits.values().par_chunks(logits.width()).zip(&self.0).map(logprob).collect(), 1)
    }

    fn backward(&self, mut logits: Matrix, gradient: Matrix) -> [Matrix; 1] {
        let width = logits.width();
        let rows = logits.values_mut().par_chunks_mut(width).zip(&self.0).zip(gradient.values());
        rows.for_each(|((logits, (target, params)), grad)| {
            params.apply_mask(logits);
            let (max, scale) = (softmax::max(logits), params.temperature.recip());
            let factor = -grad * scale / softmax::exp_and_sum(logits, max, scale);
            logits.iter_mut().for_each(|weight| *weight *= factor);
            logits[*target as usize] += grad * scale;
        });
        [logits]
    }
}
