//! Small operations on text from models and sources.

use corrobora_runtime::tokens;

const TITLE_TOKENS: usize = 24;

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

/// The same for texts that differ only in case, spacing or punctuation.
pub(crate) fn wording(text: &str) -> String {
    let is_mark = |c| matches!(c, '"' | '\'' | '“' | '”' | '‘' | '’' | ',' | ';' | ':');
    one_line(&text.replace(is_mark, " ")).trim_end_matches(['.', '?', '!', '。', '？', ' ']).to_lowercase()
}

pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The longest lines are clipped until all fit.
pub(crate) fn fitted(mut lines: Vec<String>, mut room: usize) -> String {
    let mut shortest_first = Vec::from_iter(0..lines.len());
    shortest_first.sort_by_key(|&at| lines[at].len());
    for (at, left) in shortest_first.into_iter().zip((1..=lines.len()).rev()) {
        let length = tokens::clip(&lines[at], (room / left).saturating_sub(1)).len();
        lines[at].truncate(length);
        room = room.saturating_sub(tokens::estimate(&lines[at]) + 1);
    }
    lines.join("\n")
}

pub(crate) fn source_id(source: usize) -> String {
    format!("S{}", source + 1)
}

/// How a source opens its line, in a trace or in a graph.
pub(crate) fn source_label(id: &str, title: &str) -> String {
    format!("{id} ({}):", short_title(title))
}
