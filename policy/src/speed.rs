//! The engine's speed on fixed work, with nothing cached from one measurement to the next.

use std::num::NonZeroUsize;
use std::time::Instant;

use crate::block_table::BlockTable;
use crate::network::BatchItem;
use crate::{Adapter, Network, Token};

pub(crate) const RANK: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const LONG_REPEATS: usize = 3;
const DECODE_STEPS: usize = 10;

/// Each figure is in tokens a second, and is the best of several tries.
#[derive(Clone, Copy, Debug)]
pub struct Speeds {
    pub prefill: f64,
    pub decode_1: f64,
    pub decode_8: f64,
    pub train: f64,
}

/// Measures with prompts of `length` random tokens, of which training scores the last quarter.
pub fn measure(network: &Network, length: usize) -> Result<Speeds, String> {
    let longest = network.context_window().saturating_sub(DECODE_STEPS);
    if !(4..=longest).contains(&length) {
        return Err(format!("this model can be measured on 4 to {longest} tokens"));
    }
    let mut random = fastrand::Rng::with_seed(0);
    let vocab_size = network.config.vocab_size as u32;
    let prompts: [Vec<u32>; 8] =
        std::array::from_fn(|_| (0..length).map(|_| random.u32(..vocab_size)).collect());

    let mut session = network.session();
    let mut run = |tables: &mut [BlockTable], prompts: &[Vec<u32>], count: usize| {
        let mut items = Vec::new();
        for (block_table, prompt) in tables.iter_mut().zip(prompts) {
            items.push(BatchItem { tokens: &prompt[..count], block_table, adapter: None, num_logits: 1 });
        }
        session.run(&mut items);
    };
    let prefill = rate(length, LONG_REPEATS, || run(&mut [BlockTable::default()], &prompts, length));
    let mut tables: [BlockTable; 8] = Default::default();
    tables.chunks_mut(1).zip(prompts.chunks(1)).for_each(|(table, prompt)| run(table, prompt, length));
    let decode_1 = rate(1, DECODE_STEPS, || run(&mut tables[..1], &prompts, 1));
    tables[0].truncate(length);
    let decode_8 = rate(8, DECODE_STEPS, || run(&mut tables, &prompts, 1));
    drop(session);

    let adapter = Adapter::new(network, RANK, 8.0, 0);
    let first_scored = length - length / 4;
    let tokens = Vec::from_iter((0..).zip(&prompts[0]).map(|(at, &id)| Token::plain(id, at >= first_scored)));
    let mut trained = Ok(Vec::new());
    let train =
        rate(length, LONG_REPEATS, || trained = network.gradient(&adapter, &[&tokens], mean_loss_grads));
    trained.map(|_| Speeds { prefill, decode_1, decode_8, train })
}

/// Returns ∂loss/∂logprob for the mean cross-entropy.
pub(crate) fn mean_loss_grads(logprobs: &[f32]) -> Vec<f32> {
    vec![-1.0 / logprobs.len() as f32; logprobs.len()]
}

fn rate(tokens: usize, repeats: usize, mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        work();
        tokens as f64 / start.elapsed().as_secs_f64()
    };
    (0..repeats).map(once).fold(0.0, f64::max)
}
