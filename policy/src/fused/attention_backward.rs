//! Attention's backward pass, in memory that is linear in the sequence's length, as in FlashAttention.
//!
//! The scores are recomputed, once by query and once by key, so that no two threads add to the same gradient.

use std::ops::Range;

use rayon::prelude::*;

use super::Matrix;
use super::attention::{Head, HeadRows, Task, paged};
use crate::config::Heads;
use crate::kernel::SIDE;
use crate::kernel::softmax::{self, PageStats};

/// How many keys one task takes. The number must divide a page's size.
const TASK_KEYS: usize = 32;

/// Writes one sequence's gradients. Both arrays hold the queries', the keys' and the values' matrix.
pub(super) fn backward(
    inputs: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    [grad_q, grad_k, grad_v]: &mut [Matrix; 3],
) {
    let stats = by_query(inputs, gradient, rows, heads, grad_q.values_mut());
    by_key(inputs, gradient, rows, heads, &stats, [grad_k.values_mut(), grad_v.values_mut()]);
}

/// Writes the queries' gradient, and returns the `[num_q, pages]` softmax statistics that [`by_key`] needs.
fn by_query(
    [queries, keys, values]: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    grad_q: &mut [f32],
) -> Vec<Vec<PageStats>> {
    let [keys, values] = [keys, values].map(|matrix| paged(matrix, matrix, rows, heads.dim));
    let tasks: Vec<Task> = Task::all(rows.clone(), 0, heads).collect();
    let work = |task: &Task| {
        let (weights, totals) = task.exp_scores(queries, &keys, heads.scale());
        let mut grads = task.head(&values).scores(&task.head_rows.rows(gradient));
        let means = softmax::backward_by_query(&mut grads, &weights, &totals, heads.scale());
        let mut grad_q = task.head_rows.zeros();
        task.head(&keys).add_values(&grads, &mut grad_q);
        (grad_q, totals, means)
    };
    let done: Vec<_> = tasks.par_iter().with_max_len(4).map(work).collect();

    let no_query = PageStats { log_sums: [f32::INFINITY; SIDE], means: [0.0; SIDE] };
    let mut stats = vec![vec![no_query; keys.len()]; heads.num_q];
    for (task, (gradient, totals, means)) in tasks.iter().zip(done) {
        task.head_rows.write(&gradient, grad_q);
        for ((row, total), mean) in task.head_rows.heads.iter().zip(totals).zip(means) {
            let token = row / heads.num_q - rows.start;
            let page = &mut stats[row % heads.num_q][token / SIDE];
            page.log_sums[token % SIDE] = total.max * heads.scale() + total.sum.ln();
            page.means[token % SIDE] = mean;
        }
    }
    stats
}

fn by_key(
    [queries, keys, values]: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    stats: &[Vec<PageStats>],
    [grad_k, grad_v]: [&mut [f32]; 2],
) {
    let [queries, gradient] = [queries, gradient].map(|matrix| paged(matrix, matrix, rows, heads.dim));
    let tasks = (0..heads.num_kv)
        .flat_map(|kv_head| (0..rows.len()).step_by(TASK_KEYS).map(move |first| (kv_head, first)));
    let work = |(kv_head, first): (usize, usize)| {
        let own = rows.clone().skip(first).take(TASK_KEYS);
        let head_rows =
            HeadRows { heads: own.map(|row| row * heads.num_kv + kv_head).collect(), size: heads.dim };
        let (keys, values, page) = (head_rows.rows(keys), head_rows.rows(values), first / SIDE);
        let (mut grad_k, mut grad_v) = (head_rows.zeros(), head_rows.zeros());
        for (index, stats) in stats.iter().enumerate().skip(kv_head * heads.group()).take(heads.group()) {
            let [queries, gradient] =
                [&queries, &gradient].map(|pages| Head { pages: &pages[page..], index, size: heads.dim });
            let (mut probs, mut grads) = (queries.scores(&keys), gradient.scores(&values));
            softmax::backward_by_key(&mut grads, &mut probs, &stats[page..], first % SIDE, heads.scale());
            queries.add_values(&grads, &mut grad_k);
            gradient.add_values(&probs, &mut grad_v);
        }
        (head_rows, grad_k, grad_v)
    };
    let done: Vec<_> = tasks.collect::<Vec<_>>().into_par_iter().with_max_len(2).map(work).collect();
    for (head_rows, keys, values) in done {
        head_rows.write(&keys, grad_k);
        head_rows.write(&values, grad_v);
    }
}
