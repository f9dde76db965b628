//! Small operations on text from models and sources.

use corrobora_runtime::tokens;
use regex::Regex;

/// A prompt shows this much of a source's title.
const TITLE_TOKENS: usize = 24;

/// Compiles a pattern that is written in this crate.
pub(crate) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is well formed")
}

/// Keeps text on one line of a prompt, where it cannot pose as a heading or a numbered item.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for word in text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()) {
        line.extend([if line.is_empty() { "" } else { " " }, word]);
    }
    line
}

pub(crate) fn short_title(title: &str) -> String {
    tokens::clip(&one_line(title), TITLE_TOKENS).to_owned()
}

/// Returns a key that is the same for texts which differ only in case, spacing or punctuation.
pub(crate) fn dedup_key(text: &str) -> String {
    let is_mark = |c| matches!(c, '"' | '\'' | '“' | '”' | '‘' | '’' | ',' | ';' | ':');
    one_line(&text.replace(is_mark, " ")).trim_end_matches(['.', '?', '!', '。', '？', ' ']).to_lowercase()
}

pub(crate) fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Takes the line's tokens out of `room`, with one for the line break, and returns whether it had them.
pub(crate) fn take_room(room: &mut usize, line: &str) -> bool {
    let Some(left) = room.checked_sub(tokens::estimate(line) + 1) else { return false };
    *room = left;
    true
}

/// Joins the lines, of which the longest are clipped until all fit in `room`.
pub(crate) fn clip_lines(lines: &[String], mut room: usize) -> String {
    let mut lines = Vec::from_iter(lines.iter().map(String::as_str));
    let mut shortest_first = Vec::from_iter(0..lines.len());
    shortest_first.sort_by_key(|&index| lines[index].len());
    for (index, left) in shortest_first.into_iter().zip((1..=lines.len()).rev()) {
        lines[index] = tokens::clip(lines[index], (room / left).saturating_sub(1));
        room = room.saturating_sub(tokens::estimate(lines[index]) + 1);
    }
    lines.join("\n")
}

pub(crate) fn source_id(source: usize) -> String {
    format!("S{}", source + 1)
}

pub(crate) fn parse_source_id(id: &str) -> Option<usize> {
    id.strip_prefix('S')?.parse::<usize>().ok()?.checked_sub(1)
}

pub(crate) fn parse_source_ids(ids: &[String]) -> Vec<usize> {
    ids.iter().filter_map(|id| parse_source_id(id)).collect()
}

/// Returns the label that starts a source's line, in a trace or in a graph.
pub(crate) fn source_label(id: &str, title: &str) -> String {
    format!("{id} ({}):", short_title(title))
}
