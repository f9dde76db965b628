//! Cuts text into sentences and passages. Both are slices of the text, so they are verbatim.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

/// Longer sentences are split, so that text without punctuation can still be quoted.
const MAX_SENTENCE_BYTES: usize = 600;
const PASSAGE_BYTES: usize = 1200;
const ABBREVIATIONS: [&str; 26] = [
    "Mr", "Mrs", "Ms", "Dr", "Prof", "St", "Mt", "Ft", "Jr", "Sr", "Gen", "Col", "Lt", "Sgt", "Capt", "Rev",
    "Gov", "Sen", "No", "Fig", "vs", "v", "al", "c", "ca", "Bros",
];

/// Returns the sentences of `text`, trimmed and in order.
pub fn split(text: &str) -> Vec<&str> {
    ranges(text).into_iter().map(|range| &text[range]).collect()
}

/// Groups whole sentences into passages, whose concatenation is exactly `text`.
pub fn passages(text: &str) -> Vec<&str> {
    let mut passages = Vec::new();
    let mut start = 0;
    if text.len() > PASSAGE_BYTES {
        for sentence in ranges(text).into_iter().skip(1) {
            if sentence.end - start > PASSAGE_BYTES {
                passages.push(&text[start..sentence.start]);
                start = sentence.start;
            }
        }
    }
    passages.push(&text[start..]);
    passages
}

/// Returns the byte range of each sentence of `text`.
pub fn ranges(text: &str) -> Vec<Range<usize>> {
    let unwrapped = unwrap_lines(text);
    let mut ranges = Vec::new();
    let mut start = 0;
    for (at, piece) in unwrapped.split_sentence_bound_indices() {
        let end = at + piece.len();
        let rest = &text[end..];
        let continues = ends_in_abbreviation(piece)
            || is_reported_speech(piece, rest)
            || is_within_url(&text[start..end], rest);
        if rest.is_empty() || !continues {
            push_trimmed(text, start..end, &mut ranges);
            start = end;
        }
    }
    ranges
}

/// Turns the line breaks of wrapped prose into spaces. Every byte keeps its offset.
fn unwrap_lines(text: &str) -> String {
    let stands_alone = |line: &str| line.trim().is_empty() || line.trim_start().starts_with(['#', '|', '`']);
    let opens_item = |line: &str| {
        let after_number = line.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
        ["- ", "* ", "+ ", ". ", ") "].iter().any(|marker| after_number.starts_with(marker))
    };
    let mut unwrapped = String::with_capacity(text.len());
    let mut lines = text.split_inclusive('\n').peekable();
    while let Some(line) = lines.next() {
        match lines.peek() {
            Some(next) if !stands_alone(line) && !stands_alone(next) && !opens_item(next) => {
                unwrapped.push_str(&line.replace(['\r', '\n'], " "));
            }
            _ => unwrapped.push_str(line),
        }
    }
    unwrapped
}

fn ends_in_abbreviation(piece: &str) -> bool {
    let Some(before) = piece.trim_end_matches(' ').strip_suffix('.') else { return false };
    let word = before.rsplit([' ', '.', '(', '"']).next().unwrap_or_default();
    let is_initial = word.chars().count() == 1 && word.chars().all(char::is_uppercase);
    let is_list_number = word.len() <= 2 && word == before.trim_start() && word.parse::<u8>().is_ok();
    is_initial || is_list_number || ABBREVIATIONS.contains(&word)
}

/// Whether the break falls inside a URL, where the question mark before a query ends no sentence.
fn is_within_url(before: &str, rest: &str) -> bool {
    let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_url = word.contains("://") || word.contains("www.") || word.contains('.') && word.contains('/');
    is_url
        && word.ends_with(|c: char| c.is_ascii_graphic())
        && rest.starts_with(|c: char| c.is_ascii_graphic())
}

/// In Japanese, a quotation that is followed by the particle "to" does not end its sentence.
fn is_reported_speech(piece: &str, rest: &str) -> bool {
    piece.ends_with(['」', '』']) && rest.starts_with('と')
}

fn push_trimmed(text: &str, Range { mut start, end }: Range<usize>, ranges: &mut Vec<Range<usize>>) {
    loop {
        let rest = text[start..end].trim_start();
        start = end - rest.len();
        if rest.is_empty() {
            return;
        }
        let mut piece = &rest[..rest.floor_char_boundary(MAX_SENTENCE_BYTES)];
        if piece.len() < rest.trim_end().len() {
            let mut pauses = piece.rmatch_indices(|c: char| c.is_whitespace() || "，、；".contains(c));
            piece = pauses.next().map_or(piece, |(at, pause)| &piece[..at + pause.len()]);
        }
        if piece.contains(char::is_alphanumeric) {
            ranges.push(start..start + piece.trim_end().len());
        }
        start += piece.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_url_stays_in_one_sentence() {
        let sentences = ["See https://example.org/a_(1)?b=2!c?Dx.", "Is it example.org/watch?v=7?", "Yes."];
        assert_eq!(split(&sentences.join(" ")), sentences);
        assert_eq!(split("见https://example.org/a。2020年建成。").len(), 2);
    }

    #[test]
    fn initials_titles_and_wrapped_lines_do_not_end_a_sentence() {
        let text = "# Mill\nDr. H. P. Keel built it\r\nin 1.5 years. It burned!\n\n- oats\n- rye\n1. Grind it\n\n它很老。真的吗？";
        let sentences = split(text);
        assert_eq!(sentences[..3], ["# Mill", "Dr. H. P. Keel built it\r\nin 1.5 years.", "It burned!"]);
        assert_eq!(sentences[3..], ["- oats", "- rye", "1. Grind it", "它很老。", "真的吗？"]);
    }

    #[test]
    fn chinese_and_japanese_are_cut_at_their_own_marks() {
        assert_eq!(
            split("彼は「古い。」と言った。本当？\n\n他说：“很老。”是的！"),
            ["彼は「古い。」と言った。", "本当？", "他说：“很老。”", "是的！"]
        );
        let clauses = "长江大桥在武汉，".repeat(40);
        assert!(split(&clauses).iter().all(|piece| piece.ends_with('，')));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn nothing_is_lost_and_nothing_is_too_long(text in "(word |Dr\\. |A\\. |\\. B|é|长{0,300}|。|\r?\n| {0,9}|- ){0,150}") {
            let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>();
            let sentences = split(&text);
            prop_assert_eq!(letters(&sentences.concat()), letters(&text));
            prop_assert!(sentences.iter().all(|sentence| sentence.len() <= MAX_SENTENCE_BYTES && *sentence == sentence.trim()));
            prop_assert_eq!(passages(&text).concat(), text);
        }
    }
}
