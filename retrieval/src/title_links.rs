//! Title linking: finds the documents whose titles a text mentions.

use std::collections::HashSet;
use std::convert::Infallible;

use serde::Serialize;

use crate::words::{self, Word};

const MAX_WORDS: usize = 16;

/// What a Searcher has read. The titles that it mentions are followed as links.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LinkContext {
    /// Each pair is a source's title and a quote from it. A quote does not link to its own source.
    pub quotes: Vec<(String, String)>,
    /// The titles that have been followed already.
    pub followed: Vec<String>,
}

/// A small set of titles to look for in texts.
pub struct Titles {
    names: Vec<Vec<String>>,
    all: HashSet<String>,
}

impl Titles {
    pub fn new<'a>(titles: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<Vec<String>> = titles.into_iter().map(names_of).collect();
        Self { all: names.iter().flatten().cloned().collect(), names }
    }

    /// Returns for each title whether the text mentions it.
    pub fn mentioned_in(&self, text: &str) -> Vec<bool> {
        let Ok(found) = mentions_in(text, |name| Ok::<_, Infallible>(self.all.contains(name)));
        self.names.iter().map(|names| names.iter().any(|name| found.contains(name))).collect()
    }

    /// Whether the two titles share a name, so that a mention could mean either.
    pub fn share_a_name(&self, one: usize, other: usize) -> bool {
        self.names[one].iter().any(|name| self.names[other].contains(name))
    }
}

/// Returns the names under which a text may mention a title, as stemmed terms. For "Young, New South Wales (town)" they
/// are "Young, New South Wales" and "Young".
pub(crate) fn names_of(title: &str) -> Vec<String> {
    let plain = title.rsplit_once(" (").filter(|_| title.ends_with(')')).map_or(title, |(plain, _)| plain);
    let is_place = |tail: &str| !tail.split(' ').any(|word| word.starts_with(char::is_lowercase));
    let head = plain.split_once(", ").filter(|(_, tail)| is_place(tail)).map(|(head, _)| head);
    let forms = [plain].into_iter().chain(head).map(words::tokenise);
    forms.filter(|words| (1..=MAX_WORDS).contains(&words.len())).map(|words| join_terms(&words)).collect()
}

/// Finds the longest names that start with a capital or are in a script without case, and none inside those.
pub(crate) fn mentions_in<E>(
    text: &str,
    is_name: impl Fn(&String) -> Result<bool, E>,
) -> Result<Vec<String>, E> {
    let words = words::tokenise(text);
    let mut names = Vec::new();
    let mut covered = 0;
    let is_capitalised = |&at: &usize| !text[words[at].range.start..].starts_with(char::is_lowercase);
    for start in (0..words.len()).filter(is_capitalised) {
        for end in (start.max(covered) + 1..=words.len().min(start + MAX_WORDS)).rev() {
            let name = join_terms(&words[start..end]);
            if is_name(&name)? && (end > start + 1 || is_one_word_link(text, &words[start])) {
                names.push(name);
                covered = end;
                break;
            }
        }
    }
    Ok(names)
}

/// Whether a single word is likely to be a link. A year, a first name or the "Her" that opens a sentence seldom is.
fn is_one_word_link(text: &str, Word { range, .. }: &Word) -> bool {
    let word = &text[range.clone()];
    let after = &text[range.end..];
    let is_first_name = after.strip_prefix(' ').is_some_and(|next| next.starts_with(char::is_uppercase));
    let shortest = if range.start == 0 && word.contains(char::is_lowercase) { 4 } else { 2 };
    let is_word = word.chars().count() >= shortest && word.contains(char::is_alphabetic);
    is_word && !is_first_name && words::is_content_word(word)
}

fn join_terms(words: &[Word]) -> String {
    Vec::from_iter(words.iter().map(|word| &*word.term)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mentioned<'a>(text: &str, titles: &[&'a str]) -> Vec<&'a str> {
        let found = titles.iter().zip(Titles::new(titles.iter().copied()).mentioned_in(text));
        found.filter(|(_, is_named)| *is_named).map(|(title, _)| *title).collect()
    }

    #[test]
    fn a_title_is_named_without_its_qualifier_and_in_any_script() {
        let titles = ["Tarn (river)", "Holm, Orrin County", "Zoë Keel", "长江大桥", "Skell"];
        assert_eq!(
            mentioned("Zoe Keel's ferry left Holm by the Tarn. 她看见长江大桥。", &titles),
            titles[..4]
        );
    }

    #[test]
    fn a_common_word_a_year_and_a_part_of_a_longer_name_are_not_links() {
        let titles =
            ["It (novel)", "1901", "Mill", "Tarn", "Tarn College", "College", "", "A", "Her (film)", "Ada"];
        let text = "Her mill closed in 1901. It is Ada Keel’s. A wing is Tarn College.";
        assert_eq!(mentioned(text, &titles), ["Tarn College"]);
    }
}
