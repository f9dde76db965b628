//! Writes blocks as an article's text, with their locations, and names what was not read.

use std::collections::HashSet;
use std::rc::Rc;

use super::blocks::{self, Block, Cell, MAX_COLUMNS, Row};
use super::markup::{Element, children, name};
use super::symbols;
use crate::documents::paragraph::{self, Paragraph};
use crate::documents::{Article, MAX_BYTES};
use crate::location::{Location, Locations};
use crate::words::one_line;
use crate::xml;

/// Merged and repeated cells let a small file stand for a huge table, so cells are counted.
const MAX_CELLS: usize = 8_000_000;
const MAX_UNREAD_NAMED: usize = 8;
const MAX_KEYWORD_BYTES: usize = 4096;
/// These are the titles that programs give to a file whose author gave none.
const DEFAULT_TITLES: [&str; 4] = ["PowerPoint Presentation", "Presentation", "Word Document", "Untitled"];

#[derive(Default)]
pub(super) struct Output {
    pub title: Option<String>,
    pub published: Option<String>,
    /// The location of what is written next.
    pub location: Location,
    paragraphs: Vec<Paragraph>,
    locations: Locations,
    bytes: usize,
    cells: usize,
    tables: usize,
    /// The lines of the headers and footers so far.
    margin_lines: HashSet<String>,
    unread: Vec<String>,
    keywords: String,
}

impl Output {
    pub fn write(&mut self, blocks: Vec<Block>) -> Result<(), String> {
        for block in blocks {
            match block {
                Block::Text { text, .. } | Block::Note(text) => {
                    for line in text.lines() {
                        self.push(line, None)?;
                    }
                }
                Block::Heading(text) => {
                    let text = one_line(&text);
                    // Each later paragraph copies the location.
                    self.location.heading = Some(text.chars().take(200).collect());
                    self.push(&text, None)?;
                }
                Block::Table(rows) => self.write_table(rows)?,
            }
        }
        Ok(())
    }

    /// Writes a header or a footer, without the lines that an earlier one had and without a bare page number.
    pub fn write_margin(&mut self, blocks: Vec<Block>) -> Result<(), String> {
        let mut margin = Self { cells: self.cells, ..Self::default() };
        margin.write(blocks)?;
        self.cells = margin.cells;
        for Paragraph { text, .. } in margin.paragraphs {
            let bare = text.trim_matches(['-', '–', ' ', '|']);
            let is_page_number = bare.len() < 4 && bare.bytes().all(|it| it.is_ascii_digit());
            if !is_page_number && self.margin_lines.insert(text.clone()) {
                self.push(&text, None)?;
            }
        }
        Ok(())
    }

    /// Returns the number that the rows of a new table share.
    pub fn start_table(&mut self) -> usize {
        self.tables += 1;
        self.tables
    }

    pub fn write_row(
        &mut self,
        table: usize,
        cells: &[impl AsRef<str>],
        is_marked: bool,
    ) -> Result<(), String> {
        self.check_length(cells.iter().map(|cell| cell.as_ref().len()).sum())?;
        let used = cells.iter().rposition(|cell| !cell.as_ref().is_empty()).map_or(0, |last| last + 1);
        let text =
            Vec::from_iter(cells[..used].iter().map(|cell| cell.as_ref().replace('|', "¦"))).join(" | ");
        self.push(&text, Some(paragraph::Row { table, is_marked, is_labelled: false }))
    }

    pub fn count_cells(&mut self, count: usize) -> Result<(), String> {
        self.cells = self.cells.saturating_add(count);
        if self.cells > MAX_CELLS {
            return Err(format!(
                "its tables have more than {} million cells; split it",
                MAX_CELLS / 1_000_000
            ));
        }
        Ok(())
    }

    /// Names something for the caveat, such as `comments` or `hidden slide 4`.
    pub fn note_unread(&mut self, what: impl Into<String>) {
        let what = what.into();
        if self.unread.len() <= MAX_UNREAD_NAMED && !self.unread.contains(&what) {
            self.unread.push(if self.unread.len() < MAX_UNREAD_NAMED { what } else { "and more".into() });
        }
    }

    pub fn add_keywords(&mut self, words: &str) {
        if self.keywords.len() + words.len() < MAX_KEYWORD_BYTES && !words.trim().is_empty() {
            self.keywords += &one_line(words);
            self.keywords.push('\n');
        }
    }

    /// Takes the title and the keywords from a file's properties.
    pub fn describe(&mut self, properties: Element) {
        for property in children(properties) {
            let text = one_line(&xml::text(property));
            match name(property) {
                "title" if !DEFAULT_TITLES.contains(&&*text) => self.title = Some(text),
                "creator" | "initial-creator" | "subject" | "keywords" | "keyword" => {
                    self.add_keywords(&text)
                }
                _ => {}
            }
        }
    }

    pub fn finish(mut self) -> Article {
        let (text, tables) = paragraph::join(&self.paragraphs, 0..self.paragraphs.len());
        if text.contains(symbols::UNKNOWN) {
            self.note_unread(format!("the symbols that are written as {}", symbols::UNKNOWN));
        }
        Article {
            title: self.title,
            text,
            published: self.published,
            caveat: (!self.unread.is_empty()).then(|| format!("not read: {}", self.unread.join(", "))),
            tables: Some(tables),
            locations: self.locations,
            keywords: self.keywords,
        }
    }

    fn write_table(&mut self, rows: Vec<Row>) -> Result<(), String> {
        let table = self.start_table();
        let mut above: Vec<Rc<str>> = Vec::new();
        for row in rows {
            let cells = spread(&row.cells, &above)?;
            self.count_cells(cells.len())?;
            let is_one_cell =
                row.cells.iter().filter(|cell| matches!(cell, Cell::Own(_) | Cell::Above)).count() == 1
                    && cells.first().is_some_and(|first| !first.is_empty());
            let mut own = Vec::new();
            for cell in row.cells {
                if let Cell::Own(blocks) = cell
                    && !blocks.is_empty()
                {
                    own.push(blocks);
                }
            }
            // One cell across the table is a title, or a frame around ordinary paragraphs.
            if !is_one_cell {
                let is_bold = own.len() > 1 && own.iter().all(|cell| blocks::is_bold(cell));
                if !own.is_empty() {
                    self.write_row(table, &cells, row.is_header || is_bold)?;
                }
                own.iter_mut().for_each(|cell| cell.retain(Block::stands_apart));
            }
            self.write(own.into_iter().flatten().collect())?;
            above = cells;
        }
        Ok(())
    }

    fn push(&mut self, text: &str, row: Option<paragraph::Row>) -> Result<(), String> {
        let text = one_line(text);
        if !text.is_empty() {
            self.check_length(text.len())?;
            self.locations.set(self.bytes, self.location.clone());
            self.bytes += text.len() + "\n\n".len();
            self.paragraphs.push(Paragraph { text, row });
        }
        Ok(())
    }

    fn check_length(&self, more_bytes: usize) -> Result<(), String> {
        if (self.bytes + more_bytes) as u64 > MAX_BYTES {
            return Err(format!("it has more than {} MB of text; split it", MAX_BYTES >> 20));
        }
        Ok(())
    }
}

/// Returns the text in each column of a row.
fn spread(cells: &[Cell], above: &[Rc<str>]) -> Result<Vec<Rc<str>>, String> {
    let mut columns: Vec<Rc<str>> = Vec::new();
    for cell in cells {
        let (text, count) = match cell {
            Cell::Own(blocks) => (Some(blocks::joined(blocks).into()), 1),
            Cell::Left(count) => (columns.last().cloned(), *count),
            Cell::Above => (above.get(columns.len()).cloned(), 1),
            Cell::Gap(count) => (None, *count),
        };
        if count > MAX_COLUMNS - columns.len() {
            return Err(format!("it has a table of more than {MAX_COLUMNS} columns"));
        }
        columns.extend(std::iter::repeat_n(text.unwrap_or_default(), count));
    }
    Ok(columns)
}
