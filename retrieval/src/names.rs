//! Which documents a text names by their titles.

use std::collections::HashSet;
use std::convert::Infallible;

use serde::Serialize;

use crate::words::{self, Word};

const MOST_WORDS: usize = 16;

/// What a Searcher has read, to find the documents that it names.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LinkContext {
    /// Each quote after the title of its source, whose own name leads nowhere.
    pub quotes: Vec<(String, String)>,
    /// The titles that need no following.
    pub followed: Vec<String>,
}

/// A few documents' titles, to look for in texts.
pub struct Titles {
    names: Vec<Vec<String>>,
    all: HashSet<String>,
}

impl Titles {
    pub fn new<'a>(titles: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<Vec<String>> = titles.into_iter().map(of_title).collect();
        Self { all: names.iter().flatten().cloned().collect(), names }
    }

    /// For each title, whether the text names it.
    pub fn named_in(&self, text: &str) -> Vec<bool> {
        let Ok(found) = in_text(text, |name| Ok::<_, Infallible>(self.all.contains(name)));
        self.names.iter().map(|names| names.iter().any(|name| found.contains(name))).collect()
    }

    /// Whether a text could not tell the two apart.
    pub fn are_namesakes(&self, one: usize, other: usize) -> bool {
        self.names[one].iter().any(|name| self.names[other].contains(name))
    }
}

/// Text calls "Young, New South Wales (town)" by its title without the brackets, or by what is before the place.
pub(crate) fn of_title(title: &str) -> Vec<String> {
    let plain = title.rsplit_once(" (").filter(|_| title.ends_with(')')).map_or(title, |(plain, _)| plain);
    let is_place = |tail: &str| !tail.split(' ').any(|word| word.starts_with(char::is_lowercase));
    let head = plain.split_once(", ").filter(|(_, tail)| is_place(tail)).map(|(head, _)| head);
    let forms = [plain].into_iter().chain(head).map(words::in_order);
    forms.filter(|words| (1..=MOST_WORDS).contains(&words.len())).map(|words| spelled(&words)).collect()
}

/// The names that open with a capital, or in a script that has none. One inside a longer one is not meant.
pub(crate) fn in_text<E>(text: &str, is_name: impl Fn(&String) -> Result<bool, E>) -> Result<Vec<String>, E> {
    let (words, mut names, mut covered) = (words::in_order(text), Vec::new(), 0);
    for start in (0..words.len()).filter(|&at| !text[words[at].place.start..].starts_with(char::is_lowercase))
    {
        for end in (start.max(covered) + 1..=words.len().min(start + MOST_WORDS)).rev() {
            let name = spelled(&words[start..end]);
            if is_name(&name)? && (end > start + 1 || stands_alone(text, &words[start])) {
                names.push(name);
                covered = end;
                break;
            }
        }
    }
    Ok(names)
}

/// A year, a first name or the "Her" that opens a sentence is seldom about the document of that title.
fn stands_alone(text: &str, Word { place, .. }: &Word) -> bool {
    let (word, after) = (&text[place.clone()], &text[place.end..]);
    let is_first_name = after.strip_prefix(' ').is_some_and(|next| next.starts_with(char::is_uppercase));
    let shortest = if place.start == 0 && word.contains(char::is_lowercase) { 4 } else { 2 };
    let is_word = word.chars().count() >= shortest && word.contains(char::is_alphabetic);
    is_word && !is_first_name && words::is_telling(word)
}

fn spelled(words: &[Word]) -> String {
    Vec::from_iter(words.iter().map(|word| &*word.term)).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among<'a>(text: &str, titles: &[&'a str]) -> Vec<&'a str> {
        let found = titles.iter().zip(Titles::new(titles.iter().copied()).named_in(text));
        found.filter(|(_, is_named)| *is_named).map(|(title, _)| *title).collect()
    }

    #[test]
    fn a_title_is_named_without_its_qualifier_and_in_any_script() {
        let titles = ["Tarn (river)", "Holm, Orrin County", "Zoë Keel", "长江大桥", "Skell"];
        assert_eq!(among("Zoe Keel's ferry left Holm by the Tarn. 她看见长江大桥。", &titles), titles[..4]);
    }

    #[test]
    fn a_common_word_a_year_and_a_part_of_a_longer_name_lead_nowhere() {
        let titles =
            ["It (novel)", "1901", "Mill", "Tarn", "Tarn College", "College", "", "A", "Her (film)", "Ada"];
        assert_eq!(
            among("Her mill closed in 1901. It is Ada Keel’s. A wing is Tarn College.", &titles),
            ["Tarn College"]
        );
    }
}
