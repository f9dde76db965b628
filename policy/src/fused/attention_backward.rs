//! Attention's gradients, in memory that grows only in step with the sequence.
//!
//! The scores are computed again, once by query and once by key, so that no two threads add to
//! the same gradient.

use std::ops::Range;

use rayon::prelude::*;

use super::Matrix;
use super::attention::{Head, Places, Task, paged};
use crate::config::Heads;
use crate::kernel::SIDE;
use crate::kernel::softmax::{self, Queries};

/// It divides a page.
const TASK_KEYS: usize = 32;

/// Inputs and gradients are of the queries, the keys and the values.
pub(super) fn of_sequence(
    inputs: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    [of_queries, of_keys, of_values]: &mut [Matrix; 3],
) {
    let found = by_query(inputs, gradient, rows, heads, of_queries.values_mut());
    by_key(inputs, gradient, rows, heads, &found, [of_keys.values_mut(), of_values.values_mut()]);
}

/// Gives what [`by_key`] needs, for each head and page.
fn by_query(
    [queries, keys, values]: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    of_queries: &mut [f32],
) -> Vec<Vec<Queries>> {
    let [keys, values] = [keys, values].map(|matrix| paged(matrix, matrix, rows, heads.size));
    let tasks: Vec<Task> = Task::all(rows.clone(), 0, heads).collect();
    let work = |task: &Task| {
        let (weights, totals) = task.weights(queries, &keys, heads.scale());
        let mut slopes = task.head(&values).scores(&task.places.rows(gradient));
        let means = softmax::backward_by_query(&mut slopes, &weights, &totals, heads.scale());
        let mut of_queries = task.places.zeros();
        task.head(&keys).mix(&slopes, &mut of_queries);
        (of_queries, totals, means)
    };
    let done: Vec<_> = tasks.par_iter().with_max_len(4).map(work).collect();

    let absent = Queries { log_sums: [f32::INFINITY; SIDE], means: [0.0; SIDE] };
    let mut found = vec![vec![absent; keys.len()]; heads.queries];
    for (task, (gradient, totals, means)) in tasks.iter().zip(done) {
        task.places.write(&gradient, of_queries);
        for ((place, total), mean) in task.places.heads.iter().zip(totals).zip(means) {
            let token = place / heads.queries - rows.start;
            let page = &mut found[place % heads.queries][token / SIDE];
            page.log_sums[token % SIDE] = total.highest * heads.scale() + total.sum.ln();
            page.means[token % SIDE] = mean;
        }
    }
    found
}

fn by_key(
    [queries, keys, values]: &[Matrix; 3],
    gradient: &Matrix,
    rows: &Range<usize>,
    heads: Heads,
    found: &[Vec<Queries>],
    [of_keys, of_values]: [&mut [f32]; 2],
) {
    let [queries, gradient] = [queries, gradient].map(|matrix| paged(matrix, matrix, rows, heads.size));
    let tasks = (0..heads.keys)
        .flat_map(|key_head| (0..rows.len()).step_by(TASK_KEYS).map(move |first| (key_head, first)));
    let work = |(key_head, first): (usize, usize)| {
        let own = rows.clone().skip(first).take(TASK_KEYS);
        let places = Places { heads: own.map(|row| row * heads.keys + key_head).collect(), size: heads.size };
        let (keys, values, page) = (places.rows(keys), places.rows(values), first / SIDE);
        let (mut of_keys, mut of_values) = (places.zeros(), places.zeros());
        for (index, found) in found.iter().enumerate().skip(key_head * heads.group()).take(heads.group()) {
            let [queries, gradient] =
                [&queries, &gradient].map(|pages| Head { pages: &pages[page..], index, size: heads.size });
            let (mut shares, mut slopes) = (queries.scores(&keys), gradient.scores(&values));
            softmax::backward_by_key(&mut slopes, &mut shares, &found[page..], first % SIDE, heads.scale());
            queries.mix(&slopes, &mut of_keys);
            gradient.mix(&shares, &mut of_values);
        }
        (places, of_keys, of_values)
    };
    let done: Vec<_> = tasks.collect::<Vec<_>>().into_par_iter().with_max_len(2).map(work).collect();
    for (places, keys, values) in done {
        places.write(&keys, of_keys);
        places.write(&values, of_values);
    }
}
