//! Small operations on text from models and sources.

/// Keeps text on one line of a prompt, where it cannot pose as a heading or a numbered item.
pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

/// The same for texts that differ only in case, spacing or closing punctuation.
pub(crate) fn wording(text: &str) -> String {
    one_line(text).trim_end_matches(['.', '?', '!', '。', '？', ' ']).to_lowercase()
}

pub(crate) fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
