//! Guesses at the next tokens. Replies copy much from their prompts, and from themselves.

/// Longer matches are no surer.
const LONGEST_MATCH: usize = 4;
const GUESSES_PER_MATCHED_TOKEN: usize = 3;

/// What followed the latest of the longest earlier matches of the tokens' end.
pub(super) fn guesses(tokens: &[u32], most: usize) -> &[u32] {
    let matched = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH);
        pairs.take_while(|(a, b)| a == b).count()
    };
    let best = (1..if most == 0 { 0 } else { tokens.len() }).map(|end| (matched(end), end)).max();
    best.map_or(&[], |(matched, end)| {
        &tokens[end..tokens.len().min(end + most.min(matched * GUESSES_PER_MATCHED_TOKEN))]
    })
}
