//! An answer's text, split into the citations that the runtime wrote and the words that a model wrote.

use serde::Serialize;

use super::parts::one_line;
use crate::Answer;

#[derive(Serialize)]
pub(super) struct Block<'a> {
    pub is_heading: bool,
    pub runs: Vec<Run<'a>>,
}

/// Words, and the citation that follows them.
#[derive(Serialize)]
pub(super) struct Run<'a> {
    pub text: String,
    pub citation: Option<&'a str>,
}

pub(super) fn blocks(answer: &Answer) -> Vec<Block<'_>> {
    let block = |(at, text): (usize, &str)| {
        // Headings and paragraphs take turns, so a paragraph cannot pass for a heading by its first characters.
        let heading = text.strip_prefix("## ").filter(|_| at % 2 == 1);
        Block { is_heading: heading.is_some(), runs: runs(&one_line(heading.unwrap_or(text)), answer) }
    };
    answer.text.split("\n\n").enumerate().map(block).collect()
}

fn runs<'a>(text: &str, answer: &'a Answer) -> Vec<Run<'a>> {
    let mut runs = Vec::new();
    let mut words = String::new();
    for piece in text.split_inclusive(']') {
        let marked = piece.strip_suffix(']').and_then(|piece| piece.rsplit_once('['));
        match marked.and_then(|(before, id)| Some((before, answer.citations.iter().find(|it| *it == id)?))) {
            Some((before, id)) => {
                runs.push(Run { text: std::mem::take(&mut words) + before, citation: Some(id) })
            }
            None => words += piece,
        }
    }
    runs.push(Run { text: words, citation: None });
    runs
}
