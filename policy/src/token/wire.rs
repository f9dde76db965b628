//! A sample as JSON. A mask has a bit for every token of the vocabulary, so each is written once.

use serde::{Deserialize, Serialize};

use super::{Sample, SamplingParams, Token, TokenMask};

#[derive(Serialize, Deserialize)]
pub(super) struct WireSample {
    ids: Vec<u32>,
    /// Each scored token has its position, its temperature and the index of its mask.
    choices: Vec<(usize, f32, Option<usize>)>,
    logprobs: Vec<f32>,
    masks: Vec<Vec<u32>>,
}

impl From<Sample> for WireSample {
    fn from(Sample { tokens, logprobs }: Sample) -> Self {
        let mut masks: Vec<Vec<u32>> = Vec::new();
        let mut index_of = |TokenMask(bits): &TokenMask| {
            masks.iter().position(|known| **known == **bits).unwrap_or_else(|| {
                masks.push(bits.to_vec());
                masks.len() - 1
            })
        };
        let choices = tokens.iter().enumerate().filter_map(|(position, token)| {
            let SamplingParams { temperature, allowed } = token.choice.as_ref()?;
            Some((position, *temperature, allowed.as_ref().map(&mut index_of)))
        });
        let choices = choices.collect();
        Self { ids: tokens.iter().map(|token| token.id).collect(), choices, logprobs, masks }
    }
}

impl TryFrom<WireSample> for Sample {
    type Error = &'static str;

    fn try_from(WireSample { ids, choices, logprobs, masks }: WireSample) -> Result<Self, Self::Error> {
        let masks = Vec::from_iter(masks.into_iter().map(|bits| TokenMask(bits.into())));
        let mut tokens = Vec::from_iter(ids.into_iter().map(|id| Token::plain(id, false)));
        for (position, temperature, mask) in choices {
            let allowed = mask.map(|at| masks.get(at).cloned().ok_or("a mask is missing")).transpose()?;
            tokens.get_mut(position).ok_or("a token is missing")?.choice =
                Some(SamplingParams { temperature, allowed });
        }
        Self::of(tokens, logprobs).ok_or("each scored token needs a log-probability")
    }
}
