//! Small operations on text from models and sources.

use regex::Regex;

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

/// Returns a key that is the same for texts which differ only in case, spacing or punctuation.
pub(crate) fn dedup_key(text: &str) -> String {
    let is_mark = |c| matches!(c, '"' | '\'' | '“' | '”' | '‘' | '’' | ',' | ';' | ':');
    one_line(&text.replace(is_mark, " ")).trim_end_matches(['.', '?', '!', '。', '？', ' ']).to_lowercase()
}

pub(crate) fn join<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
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
