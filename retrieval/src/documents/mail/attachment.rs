//! Reads a mail's attachments with the parsers of their kinds.

use std::io::Cursor;
use std::path::Path;

use mail_parser::{Message, MessagePart, MimeHeaders, PartType};

use super::{MAX_ATTACHMENTS, MAX_DEPTH, Reader, contents, is_damaged};
use crate::Document;
use crate::corpus::credentials;
use crate::document::PAGE_BREAK;
use crate::documents::kind::{self, FileKind};
use crate::documents::parts::Parts;
use crate::documents::{Article, HEAD_BYTES, Origin, ReadError, invalid, mailbox, read_as_one};
use crate::location::{Location, Locations};
use crate::words::one_line;

const SIGNATURE_TYPES: [&str; 3] = ["pgp-signature", "pkcs7-signature", "x-pkcs7-signature"];
const ENCRYPTED_TYPES: [&str; 3] = ["encrypted", "pkcs7-mime", "x-pkcs7-mime"];

impl Reader {
    pub(super) fn add_attachment(
        &mut self,
        message: &Message,
        part: &MessagePart,
        parts: &mut Parts,
    ) -> Result<(), ReadError> {
        if is_decoration(part) || part.is_content_type("application", "pgp-encrypted") {
            return Ok(());
        }
        let subject = part.message().filter(|inner| !inner.parts.is_empty()).and_then(Message::subject);
        let name = one_line(part.attachment_name().or(subject).unwrap_or("unnamed"));
        let mut article = match self.read_attachment(message, part, &name) {
            Ok(article) => article,
            Err(cause) => {
                parts.note_unread(format!("its attachment “{name}” was not read: {cause}"));
                return Ok(());
            }
        };
        if let Some(caveat) = article.caveat.take() {
            parts.note_unread(format!("in its attachment “{name}”, {caveat}"));
        }
        article.keywords = format!("{name}\n{}", article.keywords).trim().to_owned();
        parts.push(article, |location| {
            let path = location
                .attachment
                .as_ref()
                .map_or_else(|| name.clone(), |inner| format!("{name} / {inner}"));
            Location { attachment: Some(path), ..location }
        })
    }

    fn read_attachment(
        &mut self,
        message: &Message,
        part: &MessagePart,
        name: &str,
    ) -> Result<Article, ReadError> {
        let too_many = || invalid(format!("the mail has more than {MAX_ATTACHMENTS} attachments"));
        self.attachments = self.attachments.checked_sub(1).ok_or_else(too_many)?;
        if is_damaged(part) {
            return Err(invalid("it is damaged or cut short"));
        }
        if ENCRYPTED_TYPES.contains(&subtype(message.root_part())) {
            return Err(invalid("it is encrypted or sealed with S/MIME or PGP"));
        }
        if let PartType::Message(inner) = &part.body
            && !inner.parts.is_empty()
        {
            return self.within(|reader| reader.read_message(inner));
        }
        let bytes = contents(message, part).into_owned();
        let content_type = part.content_type().map(|kind| format!("{}/{}", kind.ctype(), subtype(part)));
        // A type that says nothing is left out, so that the name decides.
        let content_type = content_type.filter(|kind| !kind.ends_with("/octet-stream")).unwrap_or_default();
        let origin = Origin { url: name.to_owned(), name: name.to_owned(), content_type };
        let article = match FileKind::of(&bytes[..bytes.len().min(HEAD_BYTES as usize)], &origin) {
            Ok(FileKind::Mail) => self.within(|reader| reader.parse(&bytes))?,
            Ok(FileKind::Mailbox) => self.within(|reader| reader.read_mailbox(&bytes))?,
            Err(ReadError::UnsupportedKind) => return Err(invalid(kind::describe(&bytes, &origin))),
            _ => {
                let (document, warnings) = read_as_one(Cursor::new(bytes), &origin, name)?;
                into_article(
                    warnings.iter().fold(document, |document, warning| document.with_caveat(warning)),
                )
            }
        };
        // A corpus makes the same checks of each file, but would see only the mail as a whole.
        if credentials::matches_file_name(Path::new(name)) || credentials::matches_text(&article.text) {
            return Err(invalid(credentials::CAUSE));
        }
        Ok(article)
    }

    fn read_mailbox(&mut self, bytes: &[u8]) -> Result<Article, ReadError> {
        let mut parts = Parts::default();
        for (message, number) in mailbox::messages(bytes).zip(1_u64..) {
            match message.and_then(|message| self.parse(&message)) {
                Ok(mut article) => {
                    if let Some(caveat) = article.caveat.take() {
                        parts.note_unread(format!("in message {number}, {caveat}"));
                    }
                    parts.push(article, |location| location)?;
                }
                Err(cause) => parts.note_unread(format!("message {number} was not read: {cause}")),
            }
        }
        parts.finish()
    }

    fn within(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<Article, ReadError>,
    ) -> Result<Article, ReadError> {
        let too_deep = || invalid(format!("mails are attached to mails more than {MAX_DEPTH} deep"));
        self.depth = self.depth.checked_sub(1).ok_or_else(too_deep)?;
        let article = read(self);
        self.depth += 1;
        article
    }
}

fn subtype<'p>(part: &'p MessagePart) -> &'p str {
    part.content_type().and_then(|kind| kind.subtype()).unwrap_or_default()
}

/// Whether the part is a signature, or a picture that the mail's own text shows, such as a logo.
fn is_decoration(part: &MessagePart) -> bool {
    let is_image = part.content_type().is_some_and(|kind| kind.ctype() == "image");
    let is_attached = part.content_disposition().is_some_and(|it| it.is_attachment());
    is_image && part.content_id().is_some() && !is_attached || SIGNATURE_TYPES.contains(&subtype(part))
}

/// The pages become locations, since the mail itself has none.
fn into_article(document: Document) -> Article {
    let page_starts = Vec::from_iter(document.text.match_indices(PAGE_BREAK).map(|(at, _)| at + 1));
    let mut starts = Vec::from_iter(document.locations.iter().map(|(start, _)| start).chain([0]));
    starts.extend(&page_starts);
    starts.sort_unstable();
    let mut locations = Locations::default();
    for start in starts {
        let page = document.page.map(|first| first + page_starts.partition_point(|&at| at <= start) as u32);
        locations.set(start, Location { page, ..document.location_at(start).cloned().unwrap_or_default() });
    }
    Article {
        text: document.text.replace(PAGE_BREAK, "\n"),
        caveat: document.caveat,
        tables: Some(document.tables),
        locations,
        keywords: document.keywords,
        ..Article::default()
    }
}
