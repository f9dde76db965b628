//! How far a device's results are from those of plain f32 on the CPU.
//!
//! What follows a sequence's very first token is left out. A prompt always comes first, so it is
//! never sampled or scored, and some models get it as the small difference of huge activations.

use std::path::Path;
use std::sync::Arc;

use crate::memory::Memory;
use crate::network::Feed;
use crate::speed::{RANK, mean_loss};
use crate::tokenizer_files::TokenizerFiles;
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Device, LoadError, Network, Precision, Token};

const WINDOW: usize = 512;
const MOST_WINDOWS: usize = 32;
/// Windows that are packed for the gradient.
const TRAINED_WINDOWS: usize = 2;
/// The first window's last tokens go through the cache one at a time, as in a reply.
const DECODED: usize = 3;
/// The most tokens of one feed whose logits are compared.
const COMPARED: usize = 24;
/// About the size that training gives `up`. Left at zero, it would give `down` no gradient.
const TRAINED_SIZE: f32 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Parity {
    pub tokens: usize,
    pub perplexity: f64,
    pub reference_perplexity: f64,
    /// The mean KL divergence of the next-token distributions, in nats.
    pub divergence: f64,
    /// Between the gradients by a rank-16 adapter.
    pub cosine: f64,
    /// The gradient's length over the reference's.
    pub length_ratio: f64,
}

struct Results {
    logits: Vec<f32>,
    scores: Vec<f32>,
    gradient: Vec<f32>,
}

/// The two models are loaded one after the other.
pub fn compare(
    folder: &Path,
    device: Device,
    precision: Option<Precision>,
    text: &str,
) -> Result<Parity, LoadError> {
    let network = Network::load(folder, device, precision)?;
    let (width, window) = (network.config.vocab_size, WINDOW.min(network.config.max_positions));
    let vocabulary = Vocabulary::load(&TokenizerFiles::of_model(folder), width)?;
    let ids = vocabulary.encode(&vocabulary.as_data(text)).map_err(LoadError::Unusable)?;
    let windows: Vec<&[u32]> =
        ids.chunks(window).filter(|ids| ids.len() > DECODED).take(MOST_WINDOWS).collect();
    if windows.is_empty() {
        return Err(LoadError::Unusable("the sample is too short; give a few paragraphs".into()));
    }
    let found = results(network, &windows).map_err(LoadError::Unusable)?;
    let reference = Network::load(folder, Device::Cpu, Some(Precision::F32))?;
    let expected = results(reference, &windows).map_err(LoadError::Unusable)?;

    let perplexity =
        |scores: &[f32]| (-scores.iter().copied().map(f64::from).sum::<f64>() / scores.len() as f64).exp();
    let rows = expected.logits.chunks(width).zip(found.logits.chunks(width));
    let [length, expected_length] = [&found, &expected].map(|it| dot(&it.gradient, &it.gradient).sqrt());
    Ok(Parity {
        tokens: found.scores.len(),
        perplexity: perplexity(&found.scores),
        reference_perplexity: perplexity(&expected.scores),
        divergence: rows.clone().map(|(expected, found)| divergence(expected, found)).sum::<f64>()
            / rows.len() as f64,
        cosine: dot(&found.gradient, &expected.gradient) / length / expected_length,
        length_ratio: length / expected_length,
    })
}

fn results(network: Network, windows: &[&[u32]]) -> Result<Results, String> {
    let mut random = fastrand::Rng::with_seed(0);
    let shake = |values: &mut [f32]| {
        values.iter_mut().for_each(|value| *value += (2.0 * random.f32() - 1.0) * TRAINED_SIZE)
    };
    let adapter = Arc::new(Adapter::new(&network, RANK, 16.0, 0).updated(shake));
    let logits = logits(&network, windows[0], &adapter);

    let scored = |ids: &&[u32]| (0..).zip(*ids).map(|(at, &id)| Token::plain(id, at > 1)).collect();
    let (sequences, mut scores): (Vec<Vec<Token>>, _) = (windows.iter().map(scored).collect(), Vec::new());
    let sequences: Vec<&[Token]> = sequences.iter().map(Vec::as_slice).collect();
    for sequence in sequences.chunks(1) {
        scores.extend(network.log_probabilities(None, sequence)?);
    }

    let gradient =
        network.gradient(&adapter, &sequences[..sequences.len().min(TRAINED_WINDOWS)], mean_loss)?;
    Ok(Results { logits, scores, gradient })
}

/// As the engine would get them: a prompt, some steps of a reply, and then a batch in which the
/// reply is forked at two places beside a new sequence with an adapter.
fn logits(network: &Network, ids: &[u32], adapter: &Arc<Adapter>) -> Vec<f32> {
    fn feed<'a>(tokens: &'a [u32], memory: &'a mut Memory, adapter: Option<&'a Arc<Adapter>>) -> Feed<'a> {
        let wanted = (tokens.len() - usize::from(memory.len() == 0)).min(COMPARED);
        Feed { tokens, memory, adapter, wanted }
    }
    let (mut session, mut memory, mut logits) = (network.session(), Memory::default(), Vec::new());
    let (prompt, reply) = ids.split_at(ids.len() - DECODED);
    for tokens in [prompt].into_iter().chain(reply.chunks(1)) {
        logits.extend(session.run(&mut [feed(tokens, &mut memory, None)]));
    }
    let (early, late) = (prompt.len() / 3, prompt.len());
    logits.extend(session.run(&mut [
        feed(&ids[early..][..DECODED], &mut memory.prefix(early), None),
        feed(reply, &mut memory.prefix(late), None),
        feed(&ids[..ids.len().min(COMPARED)], &mut Memory::default(), Some(adapter)),
    ]));
    logits
}

fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

fn divergence(expected: &[f32], found: &[f32]) -> f64 {
    let log_shares = |logits: &[f32]| {
        let highest = f64::from(logits.iter().copied().fold(f32::MIN, f32::max));
        let total =
            logits.iter().map(|&logit| (f64::from(logit) - highest).exp()).sum::<f64>().ln() + highest;
        logits.iter().map(|&logit| f64::from(logit) - total).collect::<Vec<_>>()
    };
    log_shares(expected)
        .iter()
        .zip(log_shares(found))
        .map(|(expected, found)| expected.exp() * (expected - found))
        .sum()
}
