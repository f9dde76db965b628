//! The document type that every source returns.

use std::ops::Range;

use serde::{Deserialize, Serialize};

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
}

impl Document {
    /// Makes a document of a whole text, with no pages and no date.
    pub fn new(url: impl Into<String>, title: impl Into<String>, text: impl Into<String>) -> Self {
        let url = url.into();
        let title = title.into();
        let text = text.into();
        Self { url, title, text, is_excerpt: false, page: None, published: None, caveat: None }
    }

    /// The page that holds this byte of the text, if the source has pages.
    pub fn page_at(&self, byte: usize) -> Option<u32> {
        let page_breaks = || self.text.bytes().take(byte).filter(|&byte| byte == PAGE_BREAK as u8).count();
        self.page.map(|first| first.saturating_add(page_breaks() as u32))
    }

    /// Returns this range of the text as a document, without white space at either end.
    pub(crate) fn excerpt(&self, range: Range<usize>) -> Self {
        let rest = self.text[range.clone()].trim_start();
        Self {
            is_excerpt: self.is_excerpt || range.len() < self.text.len(),
            page: self.page_at(range.end - rest.len()),
            published: self.published.clone(),
            caveat: self.caveat.clone(),
            ..Self::new(&self.url, &self.title, rest.trim_end())
        }
    }
}
