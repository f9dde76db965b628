//! Converts a record of named fields to a document. Field names may be in any case.

use serde_json::{Map, Value};

use crate::{Document, dates};

const TEXT_KEYS: [&str; 6] = ["text", "contents", "content", "body", "passage", "page_content"];
const URL_KEYS: [&str; 4] = ["url", "link", "uri", "href"];
/// Document loaders keep a record's date in an object of one of these names.
const METADATA_KEYS: [&str; 2] = ["metadata", "meta"];

pub(crate) struct Record<'a>(pub &'a Map<String, Value>);

pub(super) fn is_text_key(name: &str) -> bool {
    TEXT_KEYS.iter().any(|key| name.trim().eq_ignore_ascii_case(key))
}

impl Record<'_> {
    /// Returns `None` if the record has no text. `url` and `title` are the defaults for a record that lacks them.
    pub fn document(&self, url: &str, title: &str) -> Option<Document> {
        Some(self.with_text(self.field(&TEXT_KEYS)?, url, title))
    }

    pub fn with_text(&self, text: String, url: &str, title: &str) -> Document {
        let url = self.url().unwrap_or_else(|| url.to_owned());
        let title = self.field(&["title"]).unwrap_or_else(|| title.to_owned());
        Document { published: self.published(), ..Document::new(url, title, text) }
    }

    fn published(&self) -> Option<String> {
        let metadata = METADATA_KEYS.iter().filter_map(|key| self.0.get(*key)?.as_object());
        std::iter::once(self.0).chain(metadata).find_map(|fields| {
            let dated = fields.iter().filter(|(name, _)| dates::is_field(name));
            dates::in_fields(dated.map(|(name, value)| (name.as_str(), as_text(value))))
        })
    }

    pub fn url(&self) -> Option<String> {
        self.field(&URL_KEYS)
    }

    /// Returns the first of these fields that is present and not blank.
    pub fn field(&self, keys: &[&str]) -> Option<String> {
        let named = |key| self.0.iter().filter(move |(name, _)| name.trim().eq_ignore_ascii_case(key));
        keys.iter().copied().flat_map(named).map(|(_, value)| as_text(value)).find(|text| !text.is_empty())
    }
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => console::strip_ansi_codes(text.trim()).into_owned(),
        Value::Number(number) => number.to_string(),
        Value::Array(parts) => parts.iter().map(as_text).collect::<Vec<_>>().join(" ").trim().to_owned(),
        _ => String::new(),
    }
}
