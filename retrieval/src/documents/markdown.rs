//! Reads Markdown. The markup stays in the text, so that a quote can be found in the file.

use super::Article;
use crate::filter;

/// The title is the front matter's, or else the opening heading. Front matter is read as `key: value` lines and not as
/// YAML, whose aliases can expand a small untrusted page without limit.
pub(super) fn read(text: &str) -> Article {
    let front_matter = after_delimiter(text).and_then(|rest| {
        rest.match_indices('\n').find_map(|(at, _)| Some((&rest[..at], after_delimiter(&rest[at + 1..])?)))
    });
    let (front_matter, body) = front_matter
        .filter(|(front_matter, _)| front_matter.contains(':') && !front_matter.contains("\n\n"))
        .unwrap_or(("", text));
    let field = |key: &str| {
        let pairs = front_matter.lines().filter_map(|line| line.split_once(':'));
        let mut values = pairs.filter(|(name, _)| name.eq_ignore_ascii_case(key));
        values.next().map(|(_, value)| value.trim().trim_matches(['"', '\'']))
    };
    let (heading, body) = match body.trim_start().strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
        Some((heading, body)) => (Some(heading.trim()), body),
        None => (None, body),
    };
    Article {
        title: field("title").or(heading).map(str::to_owned),
        text: body.trim().to_owned(),
        published: field("date").and_then(filter::published),
        ..Article::default()
    }
}

fn after_delimiter(text: &str) -> Option<&str> {
    text.split_once('\n').filter(|(line, _)| line.trim_end() == "---").map(|(_, rest)| rest)
}
