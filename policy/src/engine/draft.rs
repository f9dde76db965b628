//! Draft tokens for prompt-lookup speculative decoding. Replies copy much from their prompts and themselves.

/// A longer match predicts no better.
const MAX_NGRAM: usize = 4;
const DRAFT_PER_MATCHED_TOKEN: usize = 3;

/// Finds the longest n-gram that ends the tokens and also occurs earlier, and returns what last followed it.
pub(super) fn prompt_lookup(tokens: &[u32], limit: usize) -> &[u32] {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev()).take(MAX_NGRAM);
        pairs.take_while(|(a, b)| a == b).count()
    };
    let best = (1..if limit == 0 { 0 } else { tokens.len() }).map(|end| (matched(end), end)).max();
    best.map_or(&[], |(matched, end)| {
        &tokens[end..tokens.len().min(end + limit.min(matched * DRAFT_PER_MATCHED_TOKEN))]
    })
}
