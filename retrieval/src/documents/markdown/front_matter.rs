//! Reads the YAML or TOML at the top of a Markdown file.

use std::sync::LazyLock;

use regex::Regex;

use crate::dates;
use crate::secrets::{SECRET_NAME, pattern};

/// The line around front matter and the sign between a key and its value, in YAML and in TOML.
const SYNTAXES: [(&str, char); 2] = [("---", ':'), ("+++", '=')];

/// Keywords are searched with every passage, so only this much is kept.
const MAX_KEYWORD_BYTES: usize = 2000;

static SECRET: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i){SECRET_NAME}$")));

#[derive(Default)]
pub(super) struct FrontMatter<'a> {
    head: &'a str,
    sign: char,
    /// The names and values at the top level.
    fields: Vec<(&'a str, &'a str)>,
}

impl<'a> FrontMatter<'a> {
    pub fn title(&self) -> Option<&'a str> {
        self.fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("title")).map(|(_, title)| *title)
    }

    pub fn published(&self) -> Option<String> {
        dates::in_fields(self.fields.iter().copied())
    }

    /// Returns the values at every level, such as aliases and tags, followed by `more`.
    pub fn keywords(&self, more: Option<&str>) -> String {
        let lines = self.head.lines().map(|line| line.trim().trim_start_matches("- "));
        let values =
            lines.filter(|line| !line.starts_with(['#', '[']) || line.starts_with("[[")).filter_map(|line| {
                let field = line.split_once(self.sign).filter(|_| !line.starts_with(['"', '\'']));
                let (name, value) = field.unwrap_or(("", line));
                let value = value.trim_matches([' ', '"', '\'', '[', ']', '>', '|', ',']);
                let is_skipped = name.trim().eq_ignore_ascii_case("title") || SECRET.is_match(name.trim());
                Some(value).filter(|_| !is_skipped && !matches!(value, "" | "true" | "false" | "null"))
            });
        let mut keywords = Vec::from_iter(values.chain(more)).join("\n");
        keywords.truncate(keywords.floor_char_boundary(MAX_KEYWORD_BYTES));
        keywords
    }
}

/// Returns the front matter, which is empty if there is none, and the text after it.
pub(super) fn split(text: &str) -> (FrontMatter<'_>, &str) {
    let found = SYNTAXES.into_iter().find_map(|(delimiter, sign)| split_at(text, delimiter, sign));
    found.unwrap_or((FrontMatter::default(), text))
}

/// The fields are read line by line and not as YAML, whose aliases can expand a small untrusted page without limit.
fn split_at<'a>(text: &'a str, delimiter: &str, sign: char) -> Option<(FrontMatter<'a>, &'a str)> {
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
    (head.contains(sign) && !is_prose).then_some((FrontMatter { head, sign, fields }, body))
}
