//! Measures how far a device's results are from those of plain f32 on the CPU.
//!
//! The logits after a sequence's very first token are left out. A prompt always comes first, so they are
//! never sampled or scored, and some models compute them as a small difference of huge activations.

use std::path::Path;
use std::sync::Arc;

use crate::block_table::BlockTable;
use crate::network::BatchItem;
use crate::speed::{RANK, mean_loss_grads};
use crate::tokenizer_files::TokenizerFiles;
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Device, LoadError, Network, Precision, Token};

const WINDOW: usize = 512;
const MAX_WINDOWS: usize = 32;
/// How many windows are packed for the gradient.
const TRAINED_WINDOWS: usize = 2;
/// This many of the first window's last tokens go through the KV cache one at a time, as in a reply.
const DECODED: usize = 3;
/// The most tokens of one batch item whose logits are compared.
const COMPARED: usize = 24;
/// This is about the size that training gives `lora_b`. At zero, it would give `lora_a` no gradient.
const TRAINED_SIZE: f32 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Parity {
    pub tokens: usize,
    pub perplexity: f64,
    pub reference_perplexity: f64,
    /// The mean KL divergence of the next-token distributions, in nats.
    pub divergence: f64,
    /// The cosine between the two gradients with respect to a rank-16 adapter.
    pub cosine: f64,
    /// The gradient's norm divided by the reference's.
    pub norm_ratio: f64,
}

struct Outputs {
    logits: Vec<f32>,
    logprobs: Vec<f32>,
    gradient: Vec<f32>,
}

/// Compares a device with the reference on a text. The two models are loaded one after the other.
pub fn compare(
    folder: &Path,
    device: Device,
    precision: Option<Precision>,
    text: &str,
) -> Result<Parity, LoadError> {
    let network = Network::load(folder, device, precision)?;
    let width = network.config.vocab_size;
    let window = WINDOW.min(network.context_window());
    let vocabulary = Vocabulary::load(&TokenizerFiles::of_model(folder), width)?;
    let ids = vocabulary.encode(&vocabulary.escape(text)).map_err(LoadError::Unusable)?;
    let windows: Vec<&[u32]> =
        ids.chunks(window).filter(|ids| ids.len() > DECODED).take(MAX_WINDOWS).collect();
    if windows.is_empty() {
        return Err(LoadError::Unusable("the sample is too short; give a few paragraphs".into()));
    }
    let found = evaluate(network, &windows).map_err(LoadError::Unusable)?;
    let reference = Network::load(folder, Device::Cpu, Some(Precision::F32))?;
    let expected = evaluate(reference, &windows).map_err(LoadError::Unusable)?;

    let rows = expected.logits.chunks(width).zip(found.logits.chunks(width));
    let divergences = rows.map(|(expected, found)| kl_divergence(expected, found));
    let [length, expected_length] = [&found, &expected].map(|it| dot(&it.gradient, &it.gradient).sqrt());
    Ok(Parity {
        tokens: found.logprobs.len(),
        perplexity: perplexity(&found.logprobs),
        reference_perplexity: perplexity(&expected.logprobs),
        divergence: divergences.clone().sum::<f64>() / divergences.len() as f64,
        cosine: dot(&found.gradient, &expected.gradient) / length / expected_length,
        norm_ratio: length / expected_length,
    })
}

fn evaluate(network: Network, windows: &[&[u32]]) -> Result<Outputs, String> {
    let mut random = fastrand::Rng::with_seed(0);
    let perturb = |values: &mut [f32]| {
        values.iter_mut().for_each(|value| *value += (2.0 * random.f32() - 1.0) * TRAINED_SIZE)
    };
    let adapter = Arc::new(Adapter::new(&network, RANK, 16.0, 0).updated(perturb));
    let logits = logits(&network, windows[0], &adapter);

    let scored = |ids: &&[u32]| (0..).zip(*ids).map(|(at, &id)| Token::plain(id, at > 1)).collect();
    let sequences: Vec<Vec<Token>> = windows.iter().map(scored).collect();
    let sequences: Vec<&[Token]> = sequences.iter().map(Vec::as_slice).collect();
    let mut logprobs = Vec::new();
    for sequence in sequences.chunks(1) {
        logprobs.extend(network.logprobs(None, sequence)?);
    }

    let gradient =
        network.gradient(&adapter, &sequences[..sequences.len().min(TRAINED_WINDOWS)], mean_loss_grads)?;
    Ok(Outputs { logits, logprobs, gradient })
}

/// Gets logits as the engine would: for a prompt, for some decoding steps, and then for a batch in which the
/// reply is forked at two places beside a new sequence with an adapter.
fn logits(network: &Network, ids: &[u32], adapter: &Arc<Adapter>) -> Vec<f32> {
    fn item<'a>(tokens: &'a [u32], block_table: &'a mut BlockTable) -> BatchItem<'a> {
        let num_logits = (tokens.len() - usize::from(block_table.len() == 0)).min(COMPARED);
        BatchItem { tokens, block_table, adapter: None, num_logits }
    }
    let mut session = network.session();
    let mut table = BlockTable::default();
    let mut logits = Vec::new();
    let (prompt, reply) = ids.split_at(ids.len() - DECODED);
    for tokens in [prompt].into_iter().chain(reply.chunks(1)) {
        logits.extend(session.run(&mut [item(tokens, &mut table)]));
    }
    let early = prompt.len() / 3;
    let start = &ids[..ids.len().min(COMPARED)];
    logits.extend(session.run(&mut [
        item(&ids[early..][..DECODED], &mut table.prefix(early)),
        item(reply, &mut table.prefix(prompt.len())),
        BatchItem { adapter: Some(adapter), ..item(start, &mut BlockTable::default()) },
    ]));
    logits
}

fn perplexity(logprobs: &[f32]) -> f64 {
    (-logprobs.iter().copied().map(f64::from).sum::<f64>() / logprobs.len() as f64).exp()
}

fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn kl_divergence(expected: &[f32], found: &[f32]) -> f64 {
    let log_softmax = |logits: &[f32]| {
        let max = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
        let log_sum = logits.iter().map(|&logit| (f64::from(logit) - max).exp()).sum::<f64>().ln() + max;
        logits.iter().map(|&logit| f64::from(logit) - log_sum).collect::<Vec<_>>()
    };
    log_softmax(expected).iter().zip(log_softmax(found)).map(|(p, q)| p.exp() * (p - q)).sum()
}
