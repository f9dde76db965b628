//! Cuts text into sentences and passages. Both are slices of the text, so they are verbatim.

use std::ops::Range;

use unicode_segmentation::UnicodeSegmentation;

use crate::tables::TableRows;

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

/// Groups whole sentences into passages, whose ranges cover `text` exactly.
pub(crate) fn passages(text: &str, tables: &[TableRows]) -> Vec<Range<usize>> {
    let mut passages = Vec::new();
    let mut start = 0;
    if text.len() > PASSAGE_BYTES {
        for sentence in ranges_with_rows(text, tables).into_iter().skip(1) {
            if sentence.end - start > PASSAGE_BYTES {
                passages.push(start..sentence.start);
                start = sentence.start;
            }
        }
    }
    passages.push(start..text.len());
    passages
}

/// Returns the byte range of each sentence of prose. For a document, use
/// [`Document::sentence_ranges`](crate::Document::sentence_ranges), which keeps a table's rows whole.
pub fn ranges(text: &str) -> Vec<Range<usize>> {
    ranges_with_rows(text, &[])
}

/// Makes each row one sentence, since a part of a row does not say what it is about. A row that is too long is cut as prose.
pub(crate) fn ranges_with_rows(text: &str, tables: &[TableRows]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    for rows in tables {
        // A program may have changed the text since its tables were found.
        let Some(lines) = text.get(rows.start..rows.end).filter(|_| rows.start >= start) else { continue };
        push_prose(text, start..rows.start, &mut ranges);
        start = rows.start;
        for line in lines.split_inclusive('\n') {
            let push = if line.trim().len() > MAX_SENTENCE_BYTES { push_prose } else { push_trimmed };
            push(text, start..start + line.len(), &mut ranges);
            start += line.len();
        }
    }
    push_prose(text, start..text.len(), &mut ranges);
    ranges
}

fn push_prose(text: &str, prose: Range<usize>, ranges: &mut Vec<Range<usize>>) {
    let unwrapped = unwrap_lines(&text[prose.clone()]);
    let mut start = prose.start;
    for (at, piece) in unwrapped.split_sentence_bound_indices() {
        let end = prose.start + at + piece.len();
        let rest = &text[end..prose.end];
        let continues = ends_in_abbreviation(piece)
            || is_reported_speech(piece, rest)
            || is_within_url(&text[start..end], rest);
        if rest.is_empty() || !continues {
            push_trimmed(text, start..end, ranges);
            start = end;
        }
    }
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
        fn nothing_is_lost_and_nothing_is_too_long(text in "(word |Dr\\. |A\\. |\\. B|é|长{0,300}|。|\r?\n| {0,9}|- | \\| |\n\\|-\\|\n){0,150}") {
            let letters = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>();
            let tables = crate::tables::find(&text);
            let sentences = Vec::from_iter(ranges_with_rows(&text, &tables).into_iter().map(|range| &text[range]));
            prop_assert_eq!(letters(&sentences.concat()), letters(&text));
            prop_assert!(sentences.iter().all(|sentence| sentence.len() <= MAX_SENTENCE_BYTES && *sentence == sentence.trim()));
            let passages = passages(&text, &tables);
            prop_assert_eq!(String::from_iter(passages.into_iter().map(|range| &text[range])), text);
        }
    }
}
