//! What kind of file some bytes are. A name or a media type only settles what the content leaves open.

use super::{Origin, Unreadable, broken, charset, table};

/// Text, but never prose. Browsers save these beside a page.
const ASSETS: [&str; 10] = ["css", "js", "mjs", "map", "svg", "rtf", "ps", "eps", "lock", "download"];
const OPENING_TAGS: [&str; 4] = ["<!doctype html", "<html", "<head", "<body"];
const TELLING_TAGS: [&str; 7] = ["<html", "<body", "<p>", "<p ", "<div", "<meta ", "<h1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Html,
    Pdf,
    Docx,
    Markdown,
    Text,
    Table,
    JsonLines,
    /// A list of records, or records that each take several lines.
    Json,
}

impl Kind {
    pub fn of(head: &[u8], origin: &Origin) -> Result<Self, Unreadable> {
        let claimed = Self::claimed(origin);
        // Some servers put a few bytes before a PDF's mark.
        let pdf_mark = head.windows(5).take(1024).position(|bytes| bytes == b"%PDF-");
        if pdf_mark
            .is_some_and(|at| claimed == Some(Self::Pdf) || !head[..at].iter().any(u8::is_ascii_graphic))
        {
            return Ok(Self::Pdf);
        }
        if head.starts_with(b"PK\x03\x04") {
            let is_word = claimed == Some(Self::Docx) || head.windows(5).any(|bytes| bytes == b"word/");
            return if is_word { Ok(Self::Docx) } else { Err(Unreadable::OtherKind) };
        }
        let text = charset::decode(head, origin.charset());
        let controls = text.bytes().filter(|byte| matches!(byte, 0..=8 | 14..=25 | 28..=31)).count();
        match claimed {
            _ if controls <= 1 + text.len() / 50 => Self::of_text(text.trim_start(), claimed, origin),
            Some(Self::Pdf) => Err(broken("it is not a PDF")),
            Some(Self::Docx) => {
                Err(broken("it has a password or is in an older format; save it as plain DOCX"))
            }
            Some(_) => Err(broken("it is not text")),
            None => Err(Unreadable::OtherKind),
        }
    }

    fn of_text(text: &str, claimed: Option<Self>, origin: &Origin) -> Result<Self, Unreadable> {
        let lower = text.to_ascii_lowercase();
        let tight: String = text.chars().filter(|c| !c.is_whitespace()).take(2).collect();
        let is_html = OPENING_TAGS.iter().any(|tag| lower.starts_with(tag))
            || claimed == Some(Self::Html) && lower.contains('<') && !matches!(&*tight, "{\"" | "[{")
            || claimed != Some(Self::Markdown)
                && lower.starts_with('<')
                && TELLING_TAGS.iter().any(|tag| lower.contains(tag));
        Ok(match claimed {
            None if ASSETS.contains(&&*origin.extension()) && origin.content_type.is_empty() => {
                return Err(Unreadable::OtherKind);
            }
            _ if is_html => Self::Html,
            _ if tight == "[{" || tight == "{\"" && text.lines().next().map(str::trim) == Some("{") => {
                Self::Json
            }
            _ if tight == "{\"" => Self::JsonLines,
            Some(kind @ (Self::JsonLines | Self::Table | Self::Markdown)) => kind,
            _ if text.starts_with("# ") || text.starts_with("---\n") => Self::Markdown,
            _ if table::is_likely(text) => Self::Table,
            _ => Self::Text,
        })
    }

    fn claimed(origin: &Origin) -> Option<Self> {
        let media_type = origin.content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let named = |name: &str| match name {
            "html" | "htm" | "xhtml" | "text/html" | "application/xhtml+xml" => Some(Self::Html),
            "pdf" | "application/pdf" => Some(Self::Pdf),
            "docx" => Some(Self::Docx),
            "md" | "markdown" | "mdx" | "text/markdown" => Some(Self::Markdown),
            "txt" | "text" | "rst" => Some(Self::Text),
            "csv" | "tsv" | "text/csv" | "text/tab-separated-values" => Some(Self::Table),
            "jsonl" | "ndjson" | "jsonlines" | "json" => Some(Self::JsonLines),
            _ => None,
        };
        named(&media_type).or_else(|| named(&origin.extension()))
    }
}
