//! The document type that every source returns.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::copies::Sketch;
use crate::location::{Location, Locations};
use crate::sentences;
use crate::tables::{self, TableRows};

pub(crate) const PAGE_BREAK: char = '\u{c}';

/// A source's text, or a passage of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema), schemars(rename = "Passage"))]
#[non_exhaustive]
pub struct Document {
    /// The address at which a person can open it.
    pub url: String,
    /// Its title, or else its file name.
    pub title: String,
    /// Plain text, with a blank line between paragraphs. Quotes are cut from this.
    pub text: String,
    /// Whether the source has more text than this.
    pub is_excerpt: bool,
    /// The page that the text starts on, if the source has pages. A form feed starts the next page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<u32>,
    /// The date of publication, written as `2024-03-09`, `2024-03` or `2024`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub published: Option<String>,
    /// A warning for the reader of the text, such as that it is only a search snippet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// Where the text has the rows of tables, with their headers. A header may lie before the start of a passage.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) tables: Vec<TableRows>,
    /// The slides, sheets, rows or headings that the text lies in, each with the byte at which it starts.
    #[serde(default, skip_serializing_if = "Locations::is_empty")]
    pub(crate) locations: Locations,
    /// Words that a search should find it by, though its text lacks them: its aliases, tags or authors.
    #[serde(skip)]
    pub(crate) keywords: String,
    /// A MinHash of the whole source, by which its copies are recognised. Only a corpus's longer documents have one.
    #[serde(default, skip_serializing_if = "Sketch::is_empty")]
    #[doc(hidden)]
    pub sketch: Sketch,
}

impl Document {
    /// Makes a document of a whole text, with no pages and no date. It finds the text's Markdown tables, so make a
    /// new document for another text.
    pub fn new(url: impl Into<String>, title: impl Into<String>, text: impl Into<String>) -> Self {
        let url = url.into();
        let title = title.into();
        let text = text.into();
        let tables = tables::find(&text);
        Self {
            url,
            title,
            text,
            is_excerpt: false,
            page: None,
            published: None,
            caveat: None,
            tables,
            locations: Locations::default(),
            keywords: String::new(),
            sketch: Sketch::default(),
        }
    }

    /// The page that holds this byte of the text, if the source has pages.
    pub fn page_at(&self, byte: usize) -> Option<u32> {
        let page_breaks = || self.text.bytes().take(byte).filter(|&byte| byte == PAGE_BREAK as u8).count();
        self.page.map(|first| first.saturating_add(page_breaks() as u32))
    }

    /// The slide, the sheet and row, or the heading of this byte of the text, if the source has such parts.
    pub fn location_at(&self, byte: usize) -> Option<&Location> {
        self.locations.at(byte)
    }

    /// The header of the table, if this byte of the text is in a row below one. It takes logarithmic time.
    pub fn table_header_at(&self, byte: usize) -> Option<&str> {
        tables::overlapping(&self.tables, byte..byte.saturating_add(1)).next()?.header.as_deref()
    }

    /// Returns the byte range of each sentence. A row of a table is one sentence, unless it is very long.
    pub fn sentence_ranges(&self) -> Vec<Range<usize>> {
        sentences::ranges_with_rows(&self.text, &self.tables)
    }

    /// Returns the byte range of each passage. Together they cover the text.
    pub(crate) fn passage_ranges(&self) -> Vec<Range<usize>> {
        sentences::passages(&self.text, &self.tables)
    }

    /// Returns what a search for this range of the text should match: the range, and the headers of its rows.
    pub(crate) fn searched_text(&self, range: Range<usize>) -> String {
        let mut searched = self.text[range.clone()].to_owned();
        for header in tables::overlapping(&self.tables, range).filter_map(|rows| rows.header.as_deref()) {
            if !searched.contains(header) {
                searched = format!("{searched}\n{header}");
            }
        }
        searched
    }

    /// Adds a caveat to any that the document has.
    pub(crate) fn with_caveat(self, caveat: &str) -> Self {
        let caveat = self.caveat.map_or_else(|| caveat.to_owned(), |earlier| format!("{earlier}; {caveat}"));
        Self { caveat: Some(caveat), ..self }
    }

    /// Adds the text of another document, with its tables, after a separator.
    pub(crate) fn append(&mut self, separator: &str, other: &Self) {
        self.text += separator;
        let offset = self.text.len();
        self.text += &other.text;
        self.locations.append(offset, &other.locations);
        for TableRows { start, end, header } in &other.tables {
            tables::push(&mut self.tables, &self.text, offset + start..offset + end, header.as_deref());
        }
    }

    /// Returns this range of the text as a document, without white space at either end.
    pub(crate) fn excerpt(&self, range: Range<usize>) -> Self {
        let rest = self.text[range.clone()].trim_start();
        let start = range.end - rest.len();
        let text = rest.trim_end();
        Self {
            url: self.url.clone(),
            title: self.title.clone(),
            text: text.to_owned(),
            is_excerpt: self.is_excerpt || range.len() < self.text.len(),
            page: self.page_at(start),
            published: self.published.clone(),
            caveat: self.caveat.clone(),
            tables: tables::of_slice(&self.tables, start..start + text.len()),
            locations: self.locations.of_slice(start..start + text.len()),
            keywords: String::new(),
            sketch: self.sketch.clone(),
        }
    }
}
