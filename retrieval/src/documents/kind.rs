//! Detects a file's kind from its content. Its name or media type only decides what the content leaves open.

use super::{Origin, ReadError, charset, invalid, table};

/// These files are text but never prose. Browsers save them beside a page.
const ASSET_EXTENSIONS: [&str; 9] = ["css", "js", "mjs", "map", "svg", "ps", "eps", "lock", "download"];
/// The first entries of an office file's ZIP archive have one of these in their names or contents.
const OFFICE_MARKS: [&str; 5] =
    ["word/", "ppt/", "xl/", "[Content_Types].xml", "application/vnd.oasis.opendocument"];
const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0";
const OPENING_TAGS: [&str; 4] = ["<!doctype html", "<html", "<head", "<body"];
const TYPICAL_TAGS: [&str; 7] = ["<html", "<body", "<p>", "<p ", "<div", "<meta ", "<h1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileKind {
    Html,
    Pdf,
    Office,
    Markdown,
    Text,
    Table,
    JsonLines,
    /// A list of records, or records that each take several lines.
    Json,
}

impl FileKind {
    pub fn of(head: &[u8], origin: &Origin) -> Result<Self, ReadError> {
        let claimed = Self::claimed(origin);
        // Some servers put a few bytes before a PDF's signature.
        let pdf_signature = head.windows(5).take(1024).position(|bytes| bytes == b"%PDF-");
        let is_pdf = |at: usize| claimed == Some(Self::Pdf) || !head[..at].iter().any(u8::is_ascii_graphic);
        if pdf_signature.is_some_and(is_pdf) {
            return Ok(Self::Pdf);
        }
        if head.starts_with(b"PK\x03\x04") {
            let has = |mark: &str| head.windows(mark.len()).any(|bytes| bytes == mark.as_bytes());
            let is_office = claimed == Some(Self::Office) || OFFICE_MARKS.into_iter().any(has);
            return if is_office { Ok(Self::Office) } else { Err(ReadError::UnsupportedKind) };
        }
        if head.starts_with(b"{\\rtf") || head.starts_with(OLE_SIGNATURE) && claimed == Some(Self::Office) {
            return Ok(Self::Office);
        }
        let text = charset::decode(head, origin.charset());
        let controls = text.bytes().filter(|byte| matches!(byte, 0..=8 | 14..=25 | 28..=31)).count();
        match claimed {
            _ if controls <= 1 + text.len() / 50 => Self::of_text(text.trim_start(), claimed, origin),
            Some(Self::Pdf) => Err(invalid("it is not a PDF")),
            Some(Self::Office) => Err(invalid("it is damaged, or is not what its name says")),
            Some(_) if text.contains('\0') && !text.contains("\0\0") => Err(invalid(charset::NUL_BYTES)),
            Some(_) => Err(invalid("it is not text")),
            None => Err(ReadError::UnsupportedKind),
        }
    }

    fn of_text(text: &str, claimed: Option<Self>, origin: &Origin) -> Result<Self, ReadError> {
        let lower = text.to_ascii_lowercase();
        let first_two: String = text.chars().filter(|c| !c.is_whitespace()).take(2).collect();
        let is_html = OPENING_TAGS.iter().any(|tag| lower.starts_with(tag))
            || claimed == Some(Self::Html) && lower.contains('<') && !matches!(&*first_two, "{\"" | "[{")
            || claimed != Some(Self::Markdown)
                && lower.starts_with('<')
                && TYPICAL_TAGS.iter().any(|tag| lower.contains(tag));
        let is_indented_object = first_two == "{\"" && text.lines().next().map(str::trim) == Some("{");
        Ok(match claimed {
            None if ASSET_EXTENSIONS.contains(&&*origin.extension()) && origin.content_type.is_empty() => {
                return Err(ReadError::UnsupportedKind);
            }
            _ if is_html => Self::Html,
            _ if first_two == "[{" || is_indented_object => Self::Json,
            _ if first_two == "{\"" => Self::JsonLines,
            Some(kind @ (Self::JsonLines | Self::Table | Self::Markdown)) => kind,
            _ if text.starts_with("# ") || text.starts_with("---\n") => Self::Markdown,
            _ if table::looks_like_table(text) => Self::Table,
            _ => Self::Text,
        })
    }

    fn claimed(origin: &Origin) -> Option<Self> {
        let media_type = origin.content_type.split(';').next().unwrap_or_default().trim().to_lowercase();
        let named = |name: &str| match name {
            "html" | "htm" | "xhtml" | "text/html" | "application/xhtml+xml" => Some(Self::Html),
            "pdf" | "application/pdf" => Some(Self::Pdf),
            "docx" | "docm" | "doc" | "pptx" | "pptm" | "ppsx" | "ppt" | "xlsx" | "xlsm" | "xlsb" | "xls"
            | "odt" | "ods" | "odp" => Some(Self::Office),
            "md" | "markdown" | "mdx" | "text/markdown" => Some(Self::Markdown),
            "txt" | "text" | "rst" => Some(Self::Text),
            "csv" | "tsv" | "text/csv" | "text/tab-separated-values" => Some(Self::Table),
            "jsonl" | "ndjson" | "jsonlines" | "json" => Some(Self::JsonLines),
            _ => None,
        };
        named(&media_type).or_else(|| named(&origin.extension()))
    }
}
