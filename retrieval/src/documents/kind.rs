//! Detects a file's kind from its content. Its name or media type only decides what the content leaves open.

mod other;

use super::{Origin, ReadError, charset, invalid, mailbox, table};
pub(super) use other::describe;

/// These files are text but never prose. Browsers save them beside a page.
const ASSET_EXTENSIONS: [&str; 9] = ["css", "js", "mjs", "map", "svg", "ps", "eps", "lock", "download"];
/// The first entries of an office file's ZIP archive have one of these in their names or contents.
const OFFICE_MARKS: [&str; 5] =
    ["word/", "ppt/", "xl/", "[Content_Types].xml", "application/vnd.oasis.opendocument"];
const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0";
const EPUB_MARKS: [&str; 2] = ["application/epub+zip", "META-INF/container.xml"];
/// Mail programs write one of these headers. A memo that opens with `From:` and `To:` has none.
const MAIL_HEADERS: [&str; 5] =
    ["mime-version", "message-id", "received", "return-path", "content-transfer-encoding"];
const OPENING_TAGS: [&str; 4] = ["<!doctype html", "<html", "<head", "<body"];
const TYPICAL_TAGS: [&str; 7] = ["<html", "<body", "<p>", "<p ", "<div", "<meta ", "<h1"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FileKind {
    Html,
    Pdf,
    Office,
    Epub,
    /// One message, or a web page that was saved as MHTML.
    Mail,
    Mailbox,
    Notebook,
    Latex,
    Jats,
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
            if claimed == Some(Self::Epub) || EPUB_MARKS.into_iter().any(has) {
                return Ok(Self::Epub);
            }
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
            Some(Self::Office | Self::Epub) => Err(invalid("it is damaged, or is not what its name says")),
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
            _ if is_jats(&lower) => Self::Jats,
            _ if is_html && claimed != Some(Self::Latex) => Self::Html,
            _ if is_mailbox(text) => Self::Mailbox,
            Some(Self::Mail | Self::Mailbox) if header_names(&lower).next().is_some() => Self::Mail,
            None | Some(Self::Text) if is_mail(&lower) => Self::Mail,
            Some(kind @ (Self::Notebook | Self::Latex)) => kind,
            _ if first_two == "{\"" && is_notebook(text) => Self::Notebook,
            None | Some(Self::Text) if is_latex(text) => Self::Latex,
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
            "epub" | "application/epub+zip" => Some(Self::Epub),
            "eml" | "mht" | "mhtml" | "message/rfc822" | "multipart/related" => Some(Self::Mail),
            "mbox" | "application/mbox" => Some(Self::Mailbox),
            "ipynb" | "application/x-ipynb+json" => Some(Self::Notebook),
            "tex" | "ltx" | "latex" | "application/x-tex" | "text/x-tex" => Some(Self::Latex),
            "md" | "markdown" | "mdx" | "text/markdown" => Some(Self::Markdown),
            "txt" | "text" | "rst" => Some(Self::Text),
            "csv" | "tsv" | "text/csv" | "text/tab-separated-values" => Some(Self::Table),
            "jsonl" | "ndjson" | "jsonlines" | "json" => Some(Self::JsonLines),
            _ => None,
        };
        named(&media_type).or_else(|| named(&origin.extension()))
    }
}

/// Yields the names of the headers that the text opens with.
fn header_names(text: &str) -> impl Iterator<Item = &str> {
    let lines =
        text.lines().take_while(|line| !line.is_empty()).filter(|line| !line.starts_with([' ', '\t']));
    let is_name = |name: &&str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    lines.map_while(move |line| line.split_once(':').map(|(name, _)| name).filter(is_name))
}

fn is_mail(lower: &str) -> bool {
    header_names(lower).nth(1).is_some() && header_names(lower).any(|name| MAIL_HEADERS.contains(&name))
}

fn is_mailbox(text: &str) -> bool {
    let (first, rest) = text.split_once('\n').unwrap_or_default();
    mailbox::is_separator(first.as_bytes()) && header_names(rest).next().is_some()
}

fn is_notebook(json: &str) -> bool {
    let first_key = json.split('"').nth(1).unwrap_or_default();
    first_key == "nbformat" || matches!(first_key, "cells" | "metadata") && json.contains("\"cell_type\"")
}

fn is_latex(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('%'));
    lines.next().is_some_and(|line| line.starts_with("\\documentclass"))
}

fn is_jats(lower: &str) -> bool {
    let opens_as_xml = ["<?xml", "<!doctype article", "<article"].iter().any(|tag| lower.starts_with(tag));
    opens_as_xml && lower.contains("<front") && lower.contains("<article-meta") && !lower.contains("<html")
}
