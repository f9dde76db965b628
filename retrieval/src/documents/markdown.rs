//! Reads Markdown. The markup stays in the text, so that a quote can be found in the file.

use super::Article;
use crate::dates;

/// The line around front matter and the sign between a key and its value, in YAML and in TOML.
const SYNTAXES: [(&str, char); 2] = [("---", ':'), ("+++", '=')];

/// The title is the front matter's, or else the opening heading.
pub(super) fn read(text: &str) -> Article {
    let found = SYNTAXES.into_iter().find_map(|(delimiter, sign)| front_matter(text, delimiter, sign));
    let (fields, body) = found.unwrap_or((Vec::new(), text));
    let title = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("title")).map(|(_, title)| *title);
    let (heading, body) = match body.trim_start().strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
        Some((heading, body)) => (Some(heading.trim()), body),
        None => (None, body),
    };
    Article {
        title: title.or(heading).map(str::to_owned),
        text: body.trim().to_owned(),
        published: dates::in_fields(fields),
        ..Article::default()
    }
}

/// Returns the top-level fields, and the text after them. They are read line by line and not as YAML, whose aliases can
/// expand a small untrusted page without limit.
fn front_matter<'a>(
    text: &'a str,
    delimiter: &str,
    sign: char,
) -> Option<(Vec<(&'a str, &'a str)>, &'a str)> {
    let after_delimiter = |text: &'a str| {
        text.split_once('\n').filter(|(line, _)| line.trim_end() == delimiter).map(|(_, rest)| rest)
    };
    let rest = after_delimiter(text)?;
    let (head, body) = rest
        .match_indices('\n')
        .find_map(|(at, _)| Some((&rest[..at], after_delimiter(&rest[at + 1..])?)))?;
    let lines = head.lines().take_while(|line| !line.starts_with('['));
    let pairs = lines
        .filter(|line| !line.starts_with([' ', '\t', '-', '#']))
        .filter_map(|line| line.split_once(sign));
    let fields =
        Vec::from_iter(pairs.map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\'']))));
    // Prose between two horizontal rules has paragraphs, where front matter has at most a blank line between its fields.
    let is_field = |paragraph: &str| {
        let name = paragraph.trim_start().split_once(sign).map(|(name, _)| name.trim_end());
        name.is_some_and(|name| name.starts_with(char::is_lowercase) && !name.contains(char::is_whitespace))
    };
    let is_prose = head.contains("\n\n") && !head.split("\n\n").all(is_field);
    (head.contains(sign) && !is_prose).then_some((fields, body))
}
