//! Reads Markdown. The markup stays in the text, so that a quote can be found in the file. Only what a reader would not
//! see, or would see otherwise, is changed.

mod front_matter;

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;

use super::Article;
use crate::location::Location;
use crate::secrets::pattern;

/// Matches the opening of HTML's comments and struck or hidden text, and of Obsidian's comments.
static UNSEEN_START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"<!--|%%|<(del|s|strike)(?:\s[^<>]*)?>|<(span|div|p)\b[^<>]*(?:display: ?none|line-through|\shidden\b)[^<>]*>",
    )
});

/// A range of the file, with the text that takes its place.
type Edit = (Range<usize>, String);

/// The title is the front matter's, or else the opening heading.
pub(super) fn read(text: &str) -> Article {
    let (fields, body) = front_matter::split(text);
    let body = as_shown(body);
    let (heading, body) = match body.trim_start().strip_prefix("# ").and_then(|rest| rest.split_once('\n')) {
        Some((heading, body)) => (Some(heading.trim()), body),
        None => (None, &*body),
    };
    let title = fields.title().or(heading);
    Article {
        title: title.map(str::to_owned),
        published: fields.published(),
        keywords: fields.keywords(heading.filter(|_| heading != title)),
        ..with_headings(body.trim(), heading.filter(|_| heading != title))
    }
}

/// Reads Markdown that is a part of another file.
pub(super) fn read_part(text: &str) -> Article {
    with_headings(as_shown(text).trim(), None)
}

fn events(text: &str) -> impl Iterator<Item = (Event<'_>, Range<usize>)> {
    let options = Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS | Options::ENABLE_TABLES;
    Parser::new_ext(text, options).into_offset_iter()
}

fn with_headings(text: &str, first_heading: Option<&str>) -> Article {
    let mut article = Article { text: text.to_owned(), ..Article::default() };
    let mut set = |start, heading| article.locations.set(start, Location { heading, ..Location::default() });
    set(0, first_heading.map(str::to_owned));
    let mut open: Option<String> = None;
    for (event, range) in events(text) {
        match (event, &mut open) {
            (Event::Start(Tag::Heading { .. }), _) => open = Some(String::new()),
            (Event::Text(words) | Event::Code(words), Some(heading)) => *heading += &words,
            (Event::SoftBreak, Some(heading)) => heading.push(' '),
            (Event::End(TagEnd::Heading(_)), _) => set(range.start, open.take().filter(|it| !it.is_empty())),
            _ => {}
        }
    }
    article
}

/// Leaves out comments and struck text, and writes out tick boxes and the numbers of a list that repeats its first.
fn as_shown(text: &str) -> String {
    let mut edits: Vec<Edit> = Vec::new();
    let mut code = Vec::new();
    // Each open list has its first and its next number, if it is ordered.
    let mut lists: Vec<Option<(u64, u64)>> = Vec::new();
    for (event, range) in events(text) {
        let source = &text[range.clone()];
        match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => code.push(range),
            // One tilde more often means "about".
            Event::Start(Tag::Strikethrough) if source.starts_with("~~") => {
                edits.push((range, String::new()))
            }
            Event::TaskListMarker(is_ticked) => edits.push((range, if is_ticked { "☑" } else { "☐" }.into())),
            Event::Start(Tag::Heading { .. })
                if is_underlined(source) && !text[range.end..].starts_with('\n') =>
            {
                edits.push((range.end..range.end, "\n".into()));
            }
            Event::Start(Tag::List(first)) => lists.push(first.map(|first| (first, first))),
            Event::End(TagEnd::List(_)) => _ = lists.pop(),
            Event::Start(Tag::Item) => {
                let Some(Some((first, next))) = lists.last_mut() else { continue };
                let start = range.end - source.trim_start().len();
                let end = start + text[start..].bytes().take_while(u8::is_ascii_digit).count();
                if text[start..end].parse() == Ok(*first) {
                    edits.push((start..end, next.to_string()));
                }
                *next += 1;
            }
            _ => {}
        }
    }
    edits.extend(unseen(text, &code).into_iter().map(|range| (range, String::new())));
    apply(text, edits)
}

fn is_underlined(heading: &str) -> bool {
    heading.trim_end().contains('\n')
}

/// Finds the comments and the struck HTML that start outside `code`, whose ranges are in order.
fn unseen(text: &str, code: &[Range<usize>]) -> Vec<Range<usize>> {
    let lower = text.to_ascii_lowercase();
    let mut ranges = Vec::new();
    // A closing that was not found is not looked for again, which keeps this linear.
    let mut missing = Vec::new();
    let mut at = 0;
    while let Some(found) = UNSEEN_START.captures_at(&lower, at) {
        let opening = found.get_match().range();
        at = opening.end;
        let closing = match (&found[0], found.get(1).or(found.get(2))) {
            (_, Some(tag)) => format!("</{}>", tag.as_str()),
            ("%%", _) => "%%".into(),
            _ => "-->".into(),
        };
        let next_code = code.get(code.partition_point(|range| range.end <= opening.start));
        let is_code = next_code.is_some_and(|range| range.start <= opening.start);
        let is_percent = closing == "%%" && text[..opening.start].ends_with(char::is_alphanumeric);
        if is_code || is_percent || missing.contains(&closing) {
            continue;
        }
        match lower[at..].find(&closing) {
            Some(length) => {
                at += length + closing.len();
                ranges.push(opening.start..at);
            }
            None => missing.push(closing),
        }
    }
    ranges
}

/// An edit that lies within an earlier one is skipped.
fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let mut edited = String::with_capacity(text.len());
    let mut at = 0;
    for (range, replacement) in edits {
        if range.start >= at {
            edited += &text[at..range.start];
            edited += &replacement;
        }
        at = at.max(range.end);
        let leaves_gap = edited.is_empty() || edited.ends_with([' ', '\n']);
        if replacement.is_empty() && leaves_gap && text[at..].starts_with(' ') {
            at += 1;
        }
    }
    edited + &text[at..]
}

#[cfg(test)]
mod tests {
    use crate::documents::tests::{location_of, read};

    #[test]
    fn struck_text_and_comments_are_left_out_except_in_code() {
        let text = "It costs ~~400~~ 250 euros<!-- or\n\n300 -->, for ~5 km~ or <del>9</del> <span hidden>7</span> %%ask Ada%% 8.\n\n\
            Write `~~old~~` or `<!--`.\n\n```\n<!-- kept -->\n```\n\n- [x] Paid\n- [ ] Sent\n\n1. One\n1. Two\n7. Seven";
        let expected = "It costs 250 euros, for ~5 km~ or 8.\n\n\
            Write `~~old~~` or `<!--`.\n\n```\n<!-- kept -->\n```\n\n- ☑ Paid\n- ☐ Sent\n\n1. One\n2. Two\n7. Seven";
        assert_eq!(read("a.md", text).unwrap().text, expected);
    }

    #[test]
    fn text_is_located_by_the_heading_above_it() {
        let text = "# Piers\n\nTwo stand.\n\n## The *old* pier\nIt leans.\n\n```\n# No heading\n```\n\nCosts\n-----\nThey rose.";
        let document = read("a.md", text).unwrap();
        assert_eq!(location_of(&document, "Two"), "");
        assert_eq!(location_of(&document, "No heading"), "under “The old pier”");
        assert_eq!(location_of(&document, "They"), "under “Costs”");
        assert!(document.text.ends_with("-----\n\nThey rose."));
    }

    #[test]
    fn the_values_of_front_matter_are_keywords() {
        let yaml = "---\naliases:\n  - The Commodore\n  - \"Ada K.\"\ntags: [people, crew]\nrole: harbour master\n\
            draft: false\napi_key: opensesame\n---\nShe rows.";
        let document = read("a.md", yaml).unwrap();
        assert_eq!(
            (&*document.text, &*document.keywords),
            ("She rows.", "The Commodore\nAda K.\npeople, crew\nharbour master")
        );
        let toml = "+++\ntitle = \"Ada\"\n[extra]\nrole = \"pilot\"\n+++\n# Her life\nShe rows.";
        let document = read("a.md", toml).unwrap();
        assert_eq!(document.keywords, "pilot\nHer life");
        assert_eq!(location_of(&document, "She"), "under “Her life”");
    }
}
