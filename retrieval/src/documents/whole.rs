//! Reads a file as one document, though it may hold many records or messages.

use std::io::{Cursor, Read};

use super::{
    Contents, MAX_BYTES, MAX_SKIPPED_NAMED, Origin, ReadError, SUPPORTED_KINDS, drain, invalid, kind, open,
    read_head,
};
use crate::Document;

/// A file of another kind is refused with what it is, since someone asked for this one.
pub(super) fn read_as_one(
    mut input: impl Read + Send + 'static,
    origin: &Origin,
    name: &str,
) -> Result<(Document, Vec<String>), ReadError> {
    let head = read_head(&mut input)?;
    match open(Cursor::new(head.clone()).chain(input), origin.clone()) {
        Err(ReadError::UnsupportedKind) => {
            Err(invalid(format!("{}; {SUPPORTED_KINDS}", kind::describe(&head, origin))))
        }
        contents => merge(contents?, origin, name),
    }
}

fn merge(contents: Contents, origin: &Origin, name: &str) -> Result<(Document, Vec<String>), ReadError> {
    let mut documents = Vec::new();
    let mut bytes = 0;
    let warnings = drain(contents, name, |document| {
        bytes += document.text.len() as u64;
        documents.push(document);
        if bytes > MAX_BYTES {
            return Err(invalid(format!("it has more than {} MB of text", MAX_BYTES >> 20)));
        }
        Ok(())
    })?;
    let document = match documents.len() {
        0 => return Err(invalid(warnings.first().map_or("it has no text", String::as_str))),
        1 => Document { url: origin.url.clone(), ..documents.remove(0) },
        _ => {
            let mut whole = Document::new(&origin.url, origin.stem(), "");
            for document in &documents {
                let gap = if whole.text.is_empty() { "" } else { "\n\n" };
                let title = if document.title == whole.title {
                    String::new()
                } else {
                    format!("{}\n\n", document.title)
                };
                let start = whole.text.len() + gap.len();
                whole.locations.set(start, document.location_at(0).cloned().unwrap_or_default());
                whole.append(&format!("{gap}{title}"), document);
            }
            let caveats = documents.iter().filter_map(|document| document.caveat.as_deref());
            caveats.take(MAX_SKIPPED_NAMED).fold(whole, Document::with_caveat)
        }
    };
    Ok((document, warnings))
}
