//! Every fused operation but attention.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::{Matrix, Operation};
use crate::SamplingParams;
use crate::kernel::dense::{add_product, transposed};
use crate::kernel::product::{Packed, summed_outer_products};
use crate::kernel::{rows, softmax};

/// Enough rows to be worth a thread.
const TASK_ROWS: usize = 24;
/// Each task has its own share of an adapter's gradient, so these are larger.
const GRADIENT_ROWS: usize = 66;

fn tasks(matrix: &Matrix) -> rayon::slice::Chunks<'_, f32> {
    matrix.values().par_chunks(TASK_ROWS * matrix.width())
}

fn tasks_mut(matrix: &mut Matrix) -> rayon::slice::ChunksMut<'_, f32> {
    let width = matrix.width();
    matrix.values_mut().par_chunks_mut(TASK_ROWS * width)
}

/// The product with frozen weights.
pub(crate) struct Project(pub Arc<dyn Packed>);

impl Operation<1> for Project {
    type Kept = ();

    fn keep(&self, _: &[Matrix; 1]) {}

    fn forward(&self, [input]: [Matrix; 1]) -> Matrix {
        Matrix::new(self.0.forward(input.values()), self.0.shape()[0])
    }

    fn backward(&self, (): (), gradient: Matrix) -> [Matrix; 1] {
        [Matrix::new(self.0.backward(gradient.values()), self.0.shape()[1])]
    }
}

/// Of `[input, stand-in]`: the same product, with the weights' gradient given to the stand-in.
pub(crate) struct ProjectLearning(pub Arc<dyn Packed>);

impl Operation<2> for ProjectLearning {
    type Kept = Matrix;

    fn keep(&self, [input, _]: &[Matrix; 2]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [input, _]: [Matrix; 2]) -> Matrix {
        Project(self.0.clone()).forward([input])
    }

    fn backward(&self, input: Matrix, gradient: Matrix) -> [Matrix; 2] {
        let of_weights = summed_outer_products(gradient.values(), input.values(), self.0.shape());
        let [of_input] = Project(self.0.clone()).backward((), gradient);
        [of_input, Matrix::new(of_weights, input.width())]
    }
}

/// Of `[output, input, down, up]`: adds `scale · (input · down) · up` to some rows of the output.
pub(crate) struct Adapt {
    pub rows: Range<usize>,
    pub scale: f32,
}

impl Adapt {
    fn part(&self, width: usize) -> Range<usize> {
        self.rows.start * width..self.rows.end * width
    }
}

fn product(left: &[f32], right: &[f32], width: usize, scale: f32) -> Vec<f32> {
    let mut sums = vec![0.0; left.len() / (right.len() / width) * width];
    add_product(&mut sums, left, right, width, scale);
    sums
}

impl Operation<4> for Adapt {
    type Kept = [Matrix; 3];

    fn keep(&self, [_, input, down, up]: &[Matrix; 4]) -> [Matrix; 3] {
        [input.clone(), down.clone(), up.clone()]
    }

    fn forward(&self, [mut output, input, down, up]: [Matrix; 4]) -> Matrix {
        let (inputs, outputs) = (input.width(), output.width());
        let tasks = output.values_mut()[self.part(outputs)].par_chunks_mut(TASK_ROWS * outputs);
        tasks.zip(input.values()[self.part(inputs)].par_chunks(TASK_ROWS * inputs)).for_each(
            |(output, input)| {
                add_product(
                    output,
                    &product(input, down.values(), down.width(), self.scale),
                    up.values(),
                    outputs,
                    1.0,
                );
            },
        );
        output
    }

    fn backward(&self, [input, down, up]: [Matrix; 3], gradient: Matrix) -> [Matrix; 4] {
        let (inputs, rank, outputs) = (input.width(), down.width(), up.width());
        let (down_turned, up_turned) = (transposed(down.values(), rank), transposed(up.values(), outputs));
        let mut of_input = vec![0.0; input.values().len()];
        let shares: Vec<_> = of_input[self.part(inputs)]
            .par_chunks_mut(GRADIENT_ROWS * inputs)
            .zip(input.values()[self.part(inputs)].par_chunks(GRADIENT_ROWS * inputs))
            .zip(gradient.values()[self.part(outputs)].par_chunks(GRADIENT_ROWS * outputs))
            .map(|((of_input, input), gradient)| {
                let narrow = product(input, down.values(), rank, self.scale);
                let of_narrow = product(gradient, &up_turned, rank, self.scale);
                add_product(of_input, &of_narrow, &down_turned, inputs, 1.0);
                let of_down = product(&transposed(&of_narrow, rank), input, inputs, 1.0);
                [of_down, product(&transposed(&narrow, rank), gradient, outputs, 1.0)]
            })
            .collect();
        let (mut of_down, mut of_up) = (vec![0.0; rank * inputs], vec![0.0; rank * outputs]);
        for [down, up] in shares {
            rows::add(&mut of_down, &down);
            rows::add(&mut of_up, &up);
        }
        let of_down = Matrix::new(transposed(&of_down, inputs), rank);
        [gradient, Matrix::new(of_input, inputs), of_down, Matrix::new(of_up, outputs)]
    }
}

/// RMSNorm of each stretch of a row that is as long as the frozen weight.
pub(crate) struct Norm {
    pub weight: Matrix,
    pub eps: f32,
}

impl Operation<1> for Norm {
    type Kept = Matrix;

    fn keep(&self, [input]: &[Matrix; 1]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [mut input]: [Matrix; 1]) -> Matrix {
        tasks_mut(&mut input).for_each(|input| rows::norm(input, self.weight.values(), self.eps));
        input
    }

    fn backward(&self, input: Matrix, mut gradient: Matrix) -> [Matrix; 1] {
        let tasks = tasks_mut(&mut gradient).zip(tasks(&input));
        tasks.for_each(|(gradient, input)| {
            rows::norm_backward(gradient, input, self.weight.values(), self.eps)
        });
        [gradient]
    }
}

/// Of `[input, weight]`: the same norm, with a gradient for its weight too.
pub(crate) struct NormLearning(pub Norm);

impl Operation<2> for NormLearning {
    type Kept = Matrix;

    fn keep(&self, [input, _]: &[Matrix; 2]) -> Matrix {
        input.clone()
    }

    fn forward(&self, [input, _]: [Matrix; 2]) -> Matrix {
        self.0.forward([input])
    }

    fn backward(&self, input: Matrix, gradient: Matrix) -> [Matrix; 2] {
        let size = self.0.weight.width();
        let share = |(gradient, input)| rows::norm_weight_gradient(gradient, input, size, self.0.eps);
        let shares: Vec<_> = tasks(&gradient).zip(tasks(&input)).map(share).collect();
        let mut of_weight = vec![0.0; size];
        shares.iter().for_each(|share| rows::add(&mut of_weight, share));
        let [of_input] = self.0.backward(input, gradient);
        [of_input, Matrix::new(of_weight, size)]
    }
}

/// Rotary positions, from a row of cosines and sines for each token.
pub(crate) struct Rotate(pub Matrix);

impl Rotate {
    fn turn(&self, mut heads: Matrix, direction: f32) -> Matrix {
        let width = heads.width();
        tasks_mut(&mut heads).zip(tasks(&self.0)).for_each(|(heads, waves)| {
            for (heads, waves) in heads.chunks_mut(width).zip(waves.chunks(self.0.width())) {
                rows::rotate(heads, waves, direction);
            }
        });
        heads
    }
}

impl Operation<1> for Rotate {
    type Kept = ();

    fn keep(&self, _: &[Matrix; 1]) {}

    fn forward(&self, [heads]: [Matrix; 1]) -> Matrix {
        self.turn(heads, 1.0)
    }

    fn backward(&self, (): (), gradient: Matrix) -> [Matrix; 1] {
        [self.turn(gradient, -1.0)]
    }
}

/// Of `[values, gates]`: `values · silu(gates)`.
pub(crate) struct Gate;

impl Operation<2> for Gate {
    type Kept = [Matrix; 2];

    fn keep(&self, inputs: &[Matrix; 2]) -> [Matrix; 2] {
        inputs.clone()
    }

    fn forward(&self, [mut values, gates]: [Matrix; 2]) -> Matrix {
        tasks_mut(&mut values).zip(tasks(&gates)).for_each(|(values, gates)| rows::gate(values, gates));
        values
    }

    fn backward(&self, [mut values, mut gates]: [Matrix; 2], gradient: Matrix) -> [Matrix; 2] {
        let tasks = tasks_mut(&mut values).zip(tasks_mut(&mut gates)).zip(tasks(&gradient));
        tasks.for_each(|((values, gates), gradient)| rows::gate_backward(values, gates, gradient));
        [values, gates]
    }
}

/// Each row's log-probability of its target, as a column.
pub(crate) struct LogProbability(pub Vec<(u32, SamplingParams)>);

impl Operation<1> for LogProbability {
    type Kept = Matrix;

    fn keep(&self, [logits]: &[Matrix; 1]) -> Matrix {
        logits.clone()
    }

    fn forward(&self, [logits]: [Matrix; 1]) -> Matrix {
        let of_row = |(logits, (target, choice)): (&[f32], &(u32, SamplingParams))| {
            let (mut logits, sharpness) = (logits.to_vec(), choice.temperature.recip());
            choice.rule_out(&mut logits);
            let highest = softmax::highest(&logits);
            (logits[*target as usize] - highest) * sharpness
                - softmax::weigh(&mut logits, highest, sharpness).ln()
        };
        Matrix::new(logits.values().par_chunks(logits.width()).zip(&self.0).map(of_row).collect(), 1)
    }

    fn backward(&self, mut logits: Matrix, gradient: Matrix) -> [Matrix; 1] {
        let width = logits.width();
        let rows = logits.values_mut().par_chunks_mut(width).zip(&self.0).zip(gradient.values());
        rows.for_each(|((logits, (target, choice)), slope)| {
            choice.rule_out(logits);
            let (highest, sharpness) = (softmax::highest(logits), choice.temperature.recip());
            let factor = -slope * sharpness / softmax::weigh(logits, highest, sharpness);
            logits.iter_mut().for_each(|weight| *weight *= factor);
            logits[*target as usize] += slope * sharpness;
        });
        [logits]
    }
}
