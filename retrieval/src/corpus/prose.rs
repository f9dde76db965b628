//! Markdown and plain text files: one document each.

use std::path::Path;

use super::text;
use crate::Document;

pub(super) fn plain(path: &Path, url: &str) -> Result<Document, String> {
    let bytes = text::open(path).and_then(text::read_whole).map_err(|error| error.to_string())?;
    let text = text::decode(&bytes)?;
    if text.trim().is_empty() {
        return Err("it is empty".into());
    }
    Ok(Document::new(url, path.file_stem().unwrap_or_default().to_string_lossy(), text.trim()))
}

/// The title is the front matter's, or else the opening heading. The markup stays in the text, so
/// that a quote can be found in the file.
pub(super) fn markdown(path: &Path, url: &str) -> Result<Document, String> {
    let document = plain(path, url)?;
    let front = document.text.strip_prefix("---\n").and_then(|rest| rest.split_once("\n---\n"));
    let (front, body) = front
        .filter(|(front, _)| front.contains(':') && !front.contains("\n\n"))
        .unwrap_or(("", &document.text));
    let stated = front
        .lines()
        .find_map(|line| line.strip_prefix("title:"))
        .map(|title| title.trim().trim_matches(['"', '\'']));
    let (heading, body) = match body.trim_start().strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
        Some((heading, body)) => (Some(heading.trim()), body),
        None => (None, body),
    };
    Ok(Document::new(url, stated.or(heading).unwrap_or(&document.title), body.trim()))
}
