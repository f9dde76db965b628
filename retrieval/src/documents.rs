//! Files and pages to plain text. What kind they are is told from their content.

pub mod charset;
mod docx;
mod html;
mod isolation;
mod json;
mod kind;
mod markdown;
mod pdf;
mod record;
pub mod table;

use std::io::{Cursor, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::Document;
pub(crate) use html::{fragment_text, title_text};
use isolation::Parser;
pub use isolation::isolate_parsers;
use kind::Kind;
pub(crate) use record::Record;

/// The most that is held in memory at once: one file, or one line of JSON Lines.
const MAX_BYTES: u64 = 64 << 20;
/// A file's kind is told from this much of it.
const HEAD_BYTES: u64 = 16 << 10;
const FLAWS_NAMED: usize = 3;
pub(crate) const KINDS_READ: &str = "only HTML, PDF, DOCX, Markdown, text, CSV and JSON Lines are read";

/// Where some bytes came from.
#[derive(Clone)]
pub(crate) struct Origin {
    pub url: String,
    /// The last part of its path.
    pub name: String,
    /// A server's `Content-Type`.
    pub content_type: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("{KINDS_READ}")]
    OtherKind,
    #[error("{0}")]
    Broken(String),
    /// It may be read another time, though the file is the same.
    #[error("{0}")]
    ForNow(String),
}

/// A part of a file that was left out.
pub(crate) struct Flaw {
    /// Such as `line 3`.
    place: String,
    cause: String,
}

/// A file's documents. JSON Lines are read as they are asked for, so they may be of any size.
pub(crate) type Contents = Box<dyn Iterator<Item = Result<Document, Flaw>> + Send>;

/// What a parser makes of a file that is one document.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Article {
    title: Option<String>,
    text: String,
    published: Option<String>,
    caveat: Option<String>,
}

impl Origin {
    fn of_file(path: &Path) -> Result<Self, Unreadable> {
        let url = Url::from_file_path(path).map_err(|()| broken("its path cannot be written as a URL"))?;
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
        charset::named_in(self.content_type.as_bytes())
    }
}

fn broken(cause: impl ToString) -> Unreadable {
    Unreadable::Broken(cause.to_string())
}

/// It blocks. The path is absolute.
pub(crate) fn open_file(path: &Path) -> Result<Contents, Unreadable> {
    open(
        std::fs::File::open(path).map_err(|error| Unreadable::ForNow(error.to_string()))?,
        Origin::of_file(path)?,
    )
}

/// It blocks, and reads only the file's first bytes.
pub(crate) fn has_known_kind(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.is_ok() && Origin::of_file(path).and_then(|origin| Kind::of(&head, &origin)).is_ok()
}

/// A file as one document, and warnings about what was left out of it. It blocks.
pub fn read_file(path: &Path) -> Result<(Document, Vec<String>), String> {
    let read = || {
        let path = path.canonicalize().map_err(broken)?;
        if path.is_dir() {
            return Err(broken("it is a folder; name one file in it"));
        }
        whole(open_file(&path)?, &Origin::of_file(&path)?, &path.display().to_string())
    };
    read().map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Bytes from the web as one document. Addresses that its records claim are not taken up.
pub(crate) fn read_bytes(bytes: Vec<u8>, origin: &Origin) -> Result<Document, Unreadable> {
    let (document, warnings) = whole(open(Cursor::new(bytes), origin.clone())?, origin, &origin.url)?;
    Ok(Document { caveat: document.caveat.or(warnings.into_iter().next()), ..document })
}

fn open(mut input: impl Read + Send + 'static, origin: Origin) -> Result<Contents, Unreadable> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(broken)?;
    let (kind, is_utf16) = (Kind::of(&head, &origin)?, charset::is_utf16(&head));
    let input = Cursor::new(head).chain(input);
    if kind == Kind::JsonLines && !is_utf16 {
        return Ok(json::lines(input, origin));
    }
    let bytes = read_whole(input).map_err(broken)?;
    let text = || charset::decode(&bytes, origin.charset());
    let article = match kind {
        Kind::JsonLines => return Ok(json::lines(Cursor::new(text()), origin)),
        Kind::Json => return json::whole(&text(), origin).map_err(broken),
        Kind::Table => return Ok(table::read(&text(), &origin)),
        Kind::Html => Parser::Html.run(html::decode(&bytes, origin.charset()).map_err(broken)?.into_bytes()),
        Kind::Pdf => Parser::Pdf.run(bytes),
        Kind::Docx => Parser::Docx.run(bytes),
        Kind::Markdown => Ok(markdown::read(text().trim())),
        Kind::Text => Ok(Article { text: text().trim().to_owned(), ..Article::default() }),
    };
    let Article { title, text, published, caveat } = article.map_err(|cause| {
        if isolation::may_pass(&cause) { Unreadable::ForNow(cause) } else { broken(cause) }
    })?;
    if text.trim().is_empty() {
        return Err(broken("it has no text"));
    }
    let title = title.filter(|title| !title.trim().is_empty()).unwrap_or_else(|| origin.stem());
    let page = (kind == Kind::Pdf).then_some(1);
    Ok(Box::new(std::iter::once(Ok(Document {
        page,
        published,
        caveat,
        ..Document::new(origin.url, title, text)
    }))))
}

fn read_whole(input: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(std::io::Error::other(format!("it is larger than {} MB; split it", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Hands over each document, and gives warnings that name the first few flaws and count the rest.
pub(crate) fn drain<E>(
    contents: Contents,
    name: &str,
    mut each: impl FnMut(Document) -> Result<(), E>,
) -> Result<Vec<String>, E> {
    let (mut warnings, mut flaws) = (Vec::new(), 0);
    for item in contents {
        match item {
            Ok(document) => each(document)?,
            Err(Flaw { place, cause }) => {
                flaws += 1;
                warnings.extend((flaws <= FLAWS_NAMED).then(|| format!("skipped {name}, {place}: {cause}")));
            }
        }
    }
    warnings.extend((flaws > FLAWS_NAMED).then(|| format!("skipped {} more of {name}", flaws - FLAWS_NAMED)));
    Ok(warnings)
}

fn whole(contents: Contents, origin: &Origin, name: &str) -> Result<(Document, Vec<String>), Unreadable> {
    let (mut documents, mut bytes) = (Vec::new(), 0);
    let warnings = drain(contents, name, |document| {
        bytes += document.text.len() as u64;
        documents.push(document);
        if bytes > MAX_BYTES {
            Err(broken(format!("it has more than {} MB of text", MAX_BYTES >> 20)))
        } else {
            Ok(())
        }
    })?;
    let document = match documents.len() {
        0 => return Err(broken(warnings.first().map_or("it has no text", String::as_str))),
        1 => Document { url: origin.url.clone(), ..documents.remove(0) },
        _ => {
            let stem = origin.stem();
            let titled = |Document { title, text, .. }| {
                if title == stem { text } else { format!("{title}\n\n{text}") }
            };
            Document::new(
                &origin.url,
                &stem,
                documents.into_iter().map(titled).collect::<Vec<_>>().join("\n\n"),
            )
        }
    };
    Ok((document, warnings))
}

/// Each line as a paragraph, so that a heading does not run into the sentence below it.
pub(crate) fn paragraphs(text: &str) -> String {
    let lines = text.lines().map(crate::words::one_line).filter(|line| !line.is_empty());
    lines.collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
mod tests;
