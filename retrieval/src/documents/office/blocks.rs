//! The paragraphs and tables that each format's reader makes, before they are written as text.

use super::line::Line;
use crate::words::one_line;

/// The most columns that a table outside a spreadsheet may have.
pub(super) const MAX_COLUMNS: usize = 1024;

#[derive(Clone)]
pub(super) enum Block {
    /// A line break in `text` starts a paragraph too.
    Text {
        text: String,
        is_bold: bool,
    },
    Heading(String),
    /// A note, which follows the paragraph or the row that has its mark.
    Note(String),
    Table(Vec<Row>),
}

#[derive(Clone, Default)]
pub(super) struct Row {
    pub cells: Vec<Cell>,
    pub is_header: bool,
}

#[derive(Clone)]
pub(super) enum Cell {
    Own(Vec<Block>),
    /// This many columns that are merged with the cell to their left.
    Left(usize),
    /// A cell that is merged with the one above.
    Above,
    /// This many columns without a cell.
    Gap(usize),
}

impl Block {
    pub fn plain(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), is_bold: false }
    }

    /// Makes a paragraph with its number in a list. A paragraph without text gives nothing, even if it has a number.
    pub fn paragraph(number: &str, line: &Line, is_heading: bool) -> Option<Self> {
        let text = line.text();
        if text.trim().is_empty() {
            return None;
        }
        let text = if number.is_empty() { text } else { format!("{number} {}", text.trim_start()) };
        Some(if is_heading { Self::Heading(text) } else { Self::Text { text, is_bold: line.is_bold() } })
    }

    /// Makes a note of its blocks. Any tables among them follow it.
    pub fn note(label: &str, blocks: Vec<Self>) -> Vec<Self> {
        let text = joined(&blocks);
        let note = (!text.is_empty()).then(|| Self::Note(format!("[{label}] {text}")));
        note.into_iter().chain(blocks.into_iter().filter(Self::stands_apart)).collect()
    }

    /// Whether it is written after the row that holds it, and not in its cell.
    pub fn stands_apart(&self) -> bool {
        matches!(self, Self::Note(_) | Self::Table(_))
    }
}

/// Joins the paragraphs of a cell or a note on one line.
pub(super) fn joined(blocks: &[Block]) -> String {
    let mut joined = String::new();
    for block in blocks {
        let (Block::Text { text, .. } | Block::Heading(text)) = block else { continue };
        for line in text.lines().map(one_line).filter(|line| !line.is_empty()) {
            // Two figures with only a space between them would read as one.
            if joined.ends_with(char::is_numeric) && line.starts_with(char::is_numeric) {
                joined.push(';');
            }
            if !joined.is_empty() {
                joined.push(' ');
            }
            joined += &line;
        }
    }
    joined
}

pub(super) fn is_bold(blocks: &[Block]) -> bool {
    !blocks.iter().any(|block| matches!(block, Block::Text { is_bold: false, .. }))
}
