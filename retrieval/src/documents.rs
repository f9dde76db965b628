//! Converts files and pages to plain text. Their kind is detected from their content.

pub mod charset;
mod epub;
mod formula;
mod html;
mod isolation;
mod jats;
mod json;
mod kind;
mod latex;
#[cfg(feature = "mail")]
mod mail;
mod mailbox;
mod markdown;
mod notebook;
mod office;
mod paragraph;
mod parts;
mod pdf;
mod record;
pub mod table;
mod whole;

use std::io::{Cursor, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Document;
use crate::location::Locations;
use crate::tables::TableRows;
pub(crate) use html::{fragment_text, title_text};
use isolation::Parser;
pub use isolation::isolate_parsers;
pub(crate) use isolation::parser_crashed;
use kind::FileKind;
pub(crate) use pdf::ocr_languages;
pub(crate) use record::Record;
use whole::read_as_one;

/// The most that is held in memory at once: one file, or one line of JSON Lines.
const MAX_BYTES: u64 = 64 << 20;
/// A file's kind is detected from this many of its first bytes.
const HEAD_BYTES: u64 = 16 << 10;
const MAX_SKIPPED_NAMED: usize = 3;
pub(crate) const SUPPORTED_KINDS: &str =
    "only HTML, PDF, office files, EPUB, mail, notebooks, LaTeX, Markdown, text, CSV and JSON are read";
const NO_MAIL: &str = "it is mail or MHTML, which this build cannot read; build with the `mail` feature";

/// Where some bytes came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub url: String,
    /// The last segment of the path.
    pub name: String,
    /// A server's `Content-Type`.
    pub content_type: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("{SUPPORTED_KINDS}")]
    UnsupportedKind,
    #[error("{0}")]
    Invalid(String),
    /// A later try may succeed, because the machine may be to blame and not the file.
    #[error("{0}")]
    Transient(String),
}

/// A part of a file that was left out.
pub(crate) struct Skipped {
    /// Where the part is, such as `line 3`.
    place: String,
    cause: String,
}

/// A file's documents. JSON Lines are read lazily, so such a file may be of any size.
pub(crate) type Contents = Box<dyn Iterator<Item = Result<Document, Skipped>> + Send>;

/// What a parser makes of a file that is one document.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Article {
    title: Option<String>,
    text: String,
    published: Option<String>,
    caveat: Option<String>,
    /// The tables, if the file marks them. Otherwise they are found in the text.
    tables: Option<Vec<TableRows>>,
    locations: Locations,
    /// Aliases, tags, authors and the like, for search alone.
    keywords: String,
}

impl Article {
    fn into_document(self, url: String, origin: &Origin) -> Result<Document, ReadError> {
        let Self { title, text, published, caveat, tables, locations, keywords } = self;
        if text.trim().is_empty() {
            return Err(invalid(
                caveat.map_or("it has no text".into(), |cause| format!("it has no text; {cause}")),
            ));
        }
        let title = title.filter(|title| !title.trim().is_empty()).unwrap_or_else(|| origin.stem());
        let document = Document::new(url, title, text);
        Ok(Document {
            published,
            caveat,
            locations,
            keywords,
            tables: tables.unwrap_or(document.tables),
            ..document
        })
    }
}

impl Origin {
    fn of_file(path: &Path) -> Result<Self, ReadError> {
        let url = Url::from_file_path(path).map_err(|()| invalid("its path cannot be written as a URL"))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { url: url.into(), name, content_type: String::new() })
    }

    fn stem(&self) -> String {
        Path::new(&self.name).file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn extension(&self) -> String {
        Path::new(&self.name).extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    fn charset(&self) -> Option<&'static encoding_rs::Encoding> {
        charset::declared_in(&self.content_type)
    }
}

fn invalid(cause: impl ToString) -> ReadError {
    ReadError::Invalid(cause.to_string())
}

/// Opens the file at an absolute path. It blocks.
pub(crate) fn open_file(path: &Path) -> Result<Contents, ReadError> {
    let file = std::fs::File::open(path).map_err(|error| ReadError::Transient(error.to_string()))?;
    open(file, Origin::of_file(path)?)
}

/// Whether the file is of a supported kind. It blocks, and reads only the file's first bytes.
pub fn is_readable(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.is_ok() && Origin::of_file(path).and_then(|origin| FileKind::of(&head, &origin)).is_ok()
}

/// Reads a file as one document, with warnings about what was left out of it. It blocks.
pub fn read_file(path: &Path) -> Result<(Document, Vec<String>), String> {
    let read = || {
        let path = path.canonicalize().map_err(invalid)?;
        if path.is_dir() {
            return Err(invalid("it is a folder; name one file in it"));
        }
        let file = std::fs::File::open(&path).map_err(invalid)?;
        read_as_one(file, &Origin::of_file(&path)?, &path.display().to_string())
    };
    read().map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Reads bytes from the web as one document. Any URLs that its records claim are ignored.
pub(crate) fn read_bytes(bytes: Vec<u8>, origin: &Origin) -> Result<Document, ReadError> {
    let (document, warnings) = read_as_one(Cursor::new(bytes), origin, &origin.url)?;
    Ok(Document { caveat: document.caveat.or(warnings.into_iter().next()), ..document })
}

fn read_head(input: impl Read) -> Result<Vec<u8>, ReadError> {
    let mut head = Vec::new();
    input.take(HEAD_BYTES).read_to_end(&mut head).map_err(invalid)?;
    Ok(head)
}

fn open(mut input: impl Read + Send + 'static, origin: Origin) -> Result<Contents, ReadError> {
    let head = read_head(&mut input)?;
    let kind = FileKind::of(&head, &origin)?;
    if matches!(kind, FileKind::Mail | FileKind::Mailbox) && !cfg!(feature = "mail") {
        return Err(invalid(NO_MAIL));
    }
    if kind == FileKind::Mailbox && !charset::is_utf16(&head) && head.contains(&b'\n') {
        return Ok(mailbox::read(Cursor::new(head).chain(input), origin));
    }
    // JSON Lines are streamed unless they are UTF-16, which cannot be split at newline bytes.
    if kind == FileKind::JsonLines && !charset::is_utf16(&head) {
        let encoding = charset::detect(&head, origin.charset());
        return Ok(json::lines(Cursor::new(head).chain(input), encoding, origin));
    }
    let bytes = read_whole(Cursor::new(head).chain(input)).map_err(invalid)?;
    let text = || charset::try_decode(&bytes, origin.charset()).map_err(invalid);
    let article = match kind {
        FileKind::JsonLines => return Ok(json::lines(Cursor::new(text()?), encoding_rs::UTF_8, origin)),
        FileKind::Mailbox => return Ok(mailbox::read(Cursor::new(text()?), origin)),
        FileKind::Json => return json::read(&text()?, origin).map_err(invalid),
        FileKind::Table => return Ok(table::read(&text()?, &origin)),
        FileKind::Html => Parser::Html.run(html::decode(&bytes, origin.charset())?.into_bytes())?,
        FileKind::Pdf => Parser::Pdf.run(bytes)?,
        FileKind::Office => Parser::Office.run(bytes)?,
        FileKind::Epub => Parser::Epub.run(bytes)?,
        FileKind::Mail => Parser::Mail.run(bytes)?,
        FileKind::Notebook => Parser::Notebook.run(text()?.into_bytes())?,
        FileKind::Latex => Parser::Latex.run(text()?.into_bytes())?,
        FileKind::Jats => Parser::Jats.run(text()?.into_bytes())?,
        FileKind::Markdown => markdown::read(text()?.trim()),
        FileKind::Text => Article { text: text()?.trim().to_owned(), ..Article::default() },
    };
    let page = (kind == FileKind::Pdf).then_some(1);
    let document = Document { page, ..article.into_document(origin.url.clone(), &origin)? };
    Ok(Box::new(std::iter::once(Ok(document))))
}

fn read_whole(input: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MB; split it", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Passes each document to `each`. The warnings name the first few skipped parts and count the rest.
pub(crate) fn drain<E>(
    contents: Contents,
    name: &str,
    mut each: impl FnMut(Document) -> Result<(), E>,
) -> Result<Vec<String>, E> {
    let mut warnings = Vec::new();
    let mut skipped = 0;
    for item in contents {
        match item {
            Ok(document) => each(document)?,
            Err(Skipped { place, cause }) => {
                skipped += 1;
                if skipped <= MAX_SKIPPED_NAMED {
                    warnings.push(format!("skipped {name}, {place}: {cause}"));
                }
            }
        }
    }
    if skipped > MAX_SKIPPED_NAMED {
        warnings.push(format!("skipped {} more of {name}", skipped - MAX_SKIPPED_NAMED));
    }
    Ok(warnings)
}

/// Makes each line a paragraph, so that a heading does not run into the sentence below it.
pub(crate) fn paragraphs(text: &str) -> String {
    let lines = text.lines().map(crate::words::one_line).filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
pub(crate) mod tests;
