//! Selects the blocks of a page that are its main text.
//!
//! `rs_trafilatura` proposes the text, but it cannot be quoted: it has a space after every link and
//! emphasis, even inside a word. So the blocks that it drew on are found, and cleared of the
//! clutter that it lets through. Every rule here is about form, and none about a site or a language.

use std::collections::HashSet;

use super::blocks::{Block, Section, Shape};
use super::completion::complete;
use super::role::Role;

/// A run of this many letters is unlikely to occur in two texts by chance.
const SHINGLE: usize = 12;
/// A block this long is prose however it ends. It is measured in bytes so that it suits Chinese too.
const PARAGRAPH_BYTES: usize = 160;
const SENTENCE_BYTES: usize = 30;
/// The share of the prose that makes an element the article.
const CORE_SHARE: f64 = 0.7;
/// Outside the article, an element with less prose in it than this is a box of teasers or tools.
const MIN_PROSE_SHARE: f64 = 0.7;

/// Returns the indices of the blocks that are the main text.
pub(super) fn main_text(blocks: &[Block], root: &Section, proposal: &str, is_forum: bool) -> Vec<usize> {
    let mut selection = Selection { blocks, kept: proposed(blocks, proposal) };
    let mut page = Selection { blocks, kept: vec![true; blocks.len()] };
    page.drop_clutter(root, page.prose(root), is_forum);
    if page.prose(root) >= PARAGRAPH_BYTES {
        for (kept, is_not_clutter) in selection.kept.iter_mut().zip(&page.kept) {
            *kept &= is_not_clutter;
        }
        selection.add_densest(root, &page);
    }
    // A page of links, labels or figures has no article to separate from the clutter.
    if selection.prose(root) >= PARAGRAPH_BYTES.max(selection.bytes() / 10) {
        selection.drop_groups_around_article(root);
        selection.trim(selection.densest(root).1);
    }
    complete(blocks, &page.kept, &mut selection.kept);
    let mut seen = HashSet::new();
    let is_new = |&at: &usize| blocks[at].text.len() < PARAGRAPH_BYTES || seen.insert(&blocks[at].text);
    (0..blocks.len()).filter(|&at| selection.kept[at]).filter(is_new).collect()
}

struct Selection<'a> {
    blocks: &'a [Block],
    kept: Vec<bool>,
}

impl<'a> Selection<'a> {
    fn texts(&self) -> impl Iterator<Item = &'a str> {
        self.blocks.iter().zip(&self.kept).filter(|(_, kept)| **kept).map(|(block, _)| &*block.text)
    }

    fn bytes(&self) -> usize {
        self.texts().map(str::len).sum()
    }

    fn prose(&self, section: &Section) -> usize {
        section.blocks.clone().filter(|&at| self.kept[at]).map(|at| self.blocks[at].prose()).sum()
    }

    /// An aside that holds most of the page's prose is a wrapper with a misleading name.
    fn drop_clutter(&mut self, section: &Section, total: usize, is_forum: bool) {
        match section.role {
            Role::Comments if !is_forum => self.kept[section.blocks.clone()].fill(false),
            Role::Aside if self.prose(section) * 2 < total => self.kept[section.blocks.clone()].fill(false),
            _ => section.children.iter().for_each(|child| self.drop_clutter(child, total, is_forum)),
        }
    }

    /// Finds the element with the most prose in its own paragraphs, and returns that amount with it.
    fn densest<'s>(&self, root: &'s Section) -> (usize, &'s Section) {
        let mut pending = vec![root];
        let mut densest = (0, root);
        while let Some(section) = pending.pop() {
            let own = self.prose(section) - section.groups().map(|child| self.prose(child)).sum::<usize>();
            densest = if own > densest.0 { (own, section) } else { densest };
            pending.extend(&section.children);
        }
        densest
    }

    /// Adds the densest element, which is nearly always the article even if the proposal missed it.
    fn add_densest(&mut self, root: &Section, page: &Self) {
        let (own, section) = page.densest(root);
        let is_missed = self.prose(section) * 2 < own;
        if is_missed && own < self.bytes() {
            return;
        }
        if is_missed && self.prose(section) == 0 {
            self.kept.fill(false);
        }
        for at in section.blocks.clone() {
            self.kept[at] |= page.kept[at] && (is_missed || self.blocks[at].prose() >= PARAGRAPH_BYTES);
        }
    }

    fn drop_groups_around_article(&mut self, root: &Section) {
        let least = CORE_SHARE * self.prose(root) as f64;
        let mut core = root;
        while let Some(inner) =
            core.children.iter().find(|child| child.blocks.len() > 1 && self.prose(child) as f64 >= least)
        {
            for other in core.children.iter().filter(|other| other.blocks != inner.blocks) {
                let blocks = &self.blocks[other.blocks.clone()];
                let content: usize = blocks.iter().map(Block::content).sum();
                let all: usize = blocks.iter().map(|block| block.text.len().max(SENTENCE_BYTES)).sum();
                if (content as f64) < MIN_PROSE_SHARE * all as f64 {
                    self.kept[other.blocks.clone()].fill(false);
                }
            }
            core = inner;
        }
    }

    /// Drops links to other pages, and the labels and dates before and after the content, unless
    /// they stand among the article's own paragraphs.
    fn trim(&mut self, article: &Section) {
        let content = || (0..self.blocks.len()).filter(|&at| self.kept[at] && self.blocks[at].content() > 0);
        let first = content().next().unwrap_or(0);
        let last = content().next_back().unwrap_or(0);
        let is_own =
            |at| article.blocks.contains(&at) && !article.groups().any(|inner| inner.blocks.contains(&at));
        for (at, block) in self.blocks.iter().enumerate() {
            self.kept[at] &=
                !block.is_link() && ((first..=last).contains(&at) || block.linked == 0 && is_own(at));
        }
    }
}

impl Section {
    /// Returns the children that group several blocks, and are not single paragraphs.
    fn groups(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|child| child.blocks.len() > 1 || child.blocks == self.blocks)
    }
}

impl Block {
    fn is_link(&self) -> bool {
        self.linked * 10 >= self.text.len() * 8 && !self.text.starts_with("http")
    }

    /// Counts the block's bytes of prose.
    fn prose(&self) -> usize {
        let ending = self.text.trim_end_matches(|c: char| "\"'”’»“)]」』） ".contains(c));
        let is_sentence =
            ending.ends_with(['.', '!', '?', '。', '！', '？', '؟', '।']) && !ending.ends_with("...");
        let own = self.text.len().saturating_sub(self.linked);
        let is_prose = self.shape != Shape::Heading
            && (own >= PARAGRAPH_BYTES || is_sentence && own * 2 >= self.text.len());
        if is_prose { own } else { 0 }
    }

    /// Counts the block's bytes of prose, or of a list or a table that is not made of links.
    fn content(&self) -> usize {
        let is_listed =
            self.shape == Shape::Listed && self.linked * 2 < self.text.len() && self.text.contains(' ');
        if is_listed { self.text.len() } else { self.prose() }
    }
}

fn letters(text: &str) -> Vec<char> {
    text.chars().filter(|c| c.is_alphanumeric()).collect()
}

/// Returns for each block whether the proposal holds it.
fn proposed(blocks: &[Block], proposal: &str) -> Vec<bool> {
    let all = letters(proposal);
    let shingles: HashSet<&[char]> = all.windows(SHINGLE).collect();
    let lines: HashSet<Vec<char>> = proposal.lines().map(letters).collect();
    let own: Vec<Vec<char>> = blocks.iter().map(|block| letters(&block.text)).collect();
    let holds = |at: usize| {
        let text = &own[at];
        let found = |run: &&[char]| shingles.contains(run);
        if text.len() >= SHINGLE {
            return text.windows(SHINGLE).filter(found).count() * 2 > text.len() - SHINGLE;
        }
        // The block is too short to match alone, so it is tried with the text after it and with the text before it.
        let with_next: Vec<char> = own[at..].iter().flatten().copied().take(SHINGLE).collect();
        let mut with_previous: Vec<char> =
            own[..=at].iter().rev().flat_map(|text| text.iter().rev()).copied().take(SHINGLE).collect();
        with_previous.reverse();
        lines.contains(text) || found(&&*with_next) || found(&&*with_previous)
    };
    (0..blocks.len()).map(holds).collect()
}
