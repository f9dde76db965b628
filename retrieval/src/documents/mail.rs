//! Reads a mail with its attachments, or a web page that was saved in the same format, as MHTML.

mod attachment;

use std::borrow::Cow;
use std::sync::LazyLock;

use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{Address, Encoding, Message, MessageParser, MessagePart, MimeHeaders, PartType};
use regex::bytes::Regex;

use super::html::{self, Styles};
use super::parts::Parts;
use super::{Article, ReadError, charset, invalid};
use crate::dates;
use crate::words::one_line;

/// How deep mails may be attached to mails.
const MAX_DEPTH: usize = 8;
/// How many attachments are read, with those of attached mails.
const MAX_ATTACHMENTS: usize = 200;
/// The parsed mail is freed recursively, so one that might be nested deeper than this is refused unparsed.
const MAX_ATTACHED_MAILS: usize = 5000;

static ATTACHED_MAIL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i-u)message/(rfc822|global)|multipart/digest").expect("the pattern is well formed")
});

/// What is left of the limits for a mail and all that is attached to it.
struct Reader {
    depth: usize,
    attachments: usize,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Article, ReadError> {
    Reader { depth: MAX_DEPTH, attachments: MAX_ATTACHMENTS }.parse(bytes)
}

impl Reader {
    fn parse(&mut self, bytes: &[u8]) -> Result<Article, ReadError> {
        let bytes = standardised(bytes);
        let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).trim_ascii_start();
        if ATTACHED_MAIL.find_iter(bytes).nth(MAX_ATTACHED_MAILS).is_some() {
            return Err(invalid(format!("it holds more than {MAX_ATTACHED_MAILS} mails")));
        }
        let message = MessageParser::default().parse(bytes).filter(|message| !message.parts.is_empty());
        let message = message.ok_or_else(|| invalid("it is not a mail: it has no headers"))?;
        match saved_page(&message) {
            Some(page) => read_page(&message, page),
            None => self.read_message(&message),
        }
    }

    fn read_message(&mut self, message: &Message) -> Result<Article, ReadError> {
        let mut parts = Parts::default();
        parts.push(
            Article { text: headers(message), tables: Some(Vec::new()), ..Article::default() },
            |it| it,
        )?;
        // Of a text that comes in both forms, the HTML shows what is struck or raised, and where a table's cells are.
        for body in message.html_bodies().filter(|body| body.is_text()) {
            match read_body(message, body) {
                Ok(text) => parts.push(text, |location| location)?,
                Err(cause) => parts.note_unread(format!("its text was not read: {cause}")),
            }
        }
        for (index, part) in
            message.attachments.iter().filter_map(|&index| Some((index, message.part(index)?)))
        {
            let is_body =
                part.is_text() && (message.html_body.contains(&index) || message.text_body.contains(&index));
            if !is_body {
                self.add_attachment(message, part, &mut parts)?;
            }
        }
        let day = message.date().map(|date| format!("{:04}-{:02}-{:02}", date.year, date.month, date.day));
        Ok(Article {
            title: message.subject().map(one_line),
            published: day.and_then(|day| dates::parse(&day)),
            ..parts.finish()?
        })
    }
}

/// Mends what the parser would misread: UTF-16, lines that end in a lone CR, and headers in a legacy encoding.
fn standardised(bytes: &[u8]) -> Cow<'_, [u8]> {
    if charset::is_utf16(bytes) || !bytes.contains(&b'\n') {
        return charset::decode(bytes, None).into_bytes().into();
    }
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').take_while(|line| !line.trim_ascii().is_empty());
    let (headers, body) = bytes.split_at(lines.map(<[u8]>::len).sum());
    if str::from_utf8(headers).is_ok() {
        return bytes.into();
    }
    let declared =
        charset::declared_in(&String::from_utf8_lossy(bytes)).filter(|it| *it != encoding_rs::UTF_8);
    [charset::detect(bytes, declared).decode(headers).0.as_bytes(), body].concat().into()
}

/// Browsers and Word give a saved page an address, and no recipient.
fn saved_page<'m>(message: &'m Message) -> Option<&'m MessagePart<'m>> {
    let page = message.parts.iter().find(|part| part.is_text_html())?;
    let has_address =
        page.content_location().is_some() || message.header("Snapshot-Content-Location").is_some();
    let is_unsent = message.from().is_none() && message.root_part().is_content_type("multipart", "related");
    (message.to().is_none() && (has_address || is_unsent)).then_some(page)
}

fn read_page(message: &Message, page: &MessagePart) -> Result<Article, ReadError> {
    let mut styles = Styles::default();
    for sheet in message.parts.iter().filter(|part| part.is_content_type("text", "css")) {
        styles.add_sheet(sheet.text_contents().unwrap_or_default());
    }
    html::main_text(&html::decode(&contents(message, page), None)?, &styles)
}

fn headers(message: &Message) -> String {
    let people = |list: Option<&Address>| {
        let named =
            list.into_iter().flat_map(Address::iter).map(|person| match (person.name(), person.address()) {
                (Some(name), Some(address)) => format!("{name} <{address}>"),
                (name, address) => name.or(address).unwrap_or_default().to_owned(),
            });
        Vec::from_iter(named).join(", ")
    };
    let fields = [
        ("From", people(message.from())),
        ("To", people(message.to())),
        ("Cc", people(message.cc())),
        ("Date", message.header_raw("Date").unwrap_or_default().to_owned()),
        ("Subject", message.subject().unwrap_or_default().to_owned()),
    ];
    let filled = fields.iter().filter(|(_, value)| !value.trim().is_empty());
    Vec::from_iter(filled.map(|(name, value)| format!("{name}: {}", one_line(value)))).join("\n\n")
}

fn read_body(message: &Message, body: &MessagePart) -> Result<Article, ReadError> {
    if is_damaged(body) {
        return Err(invalid("it is damaged or cut short"));
    }
    let bytes = contents(message, body);
    if body.is_text_html() {
        return html::whole_text(&html::decode(&bytes, None)?, &Styles::default());
    }
    let mut text = charset::try_decode(&bytes, None).map_err(invalid)?;
    // In flowed text a space at the end of a line joins it to the next, and may have been added within a word.
    let parameter = |name| body.content_type().and_then(|kind| kind.attribute(name)).unwrap_or_default();
    if parameter("format").eq_ignore_ascii_case("flowed") && parameter("delsp").eq_ignore_ascii_case("yes") {
        text = text.replace("\n-- \n", "\n--\n").replace(" \n", "");
    }
    Ok(Article { text: text.trim().to_owned(), ..Article::default() })
}

/// A part that could not be decoded is left as it came, which is still readable unless that is Base64.
fn is_damaged(part: &MessagePart) -> bool {
    part.is_encoding_problem
        && part.content_transfer_encoding().is_some_and(|it| it.eq_ignore_ascii_case("base64"))
}

/// Returns a part's bytes. Text is in UTF-8, unless its charset was missing or wrong. Then it is left for detection.
fn contents<'m>(message: &'m Message, part: &'m MessagePart) -> Cow<'m, [u8]> {
    let is_misread =
        matches!(&part.body, PartType::Text(text) | PartType::Html(text) if text.contains('\u{fffd}'));
    let raw =
        message.raw_message.get(part.offset_body as usize..part.offset_end as usize).filter(|_| is_misread);
    let decoded = raw.and_then(|raw| match part.encoding {
        Encoding::Base64 => base64_decode(raw),
        Encoding::QuotedPrintable => quoted_printable_decode(raw),
        Encoding::None => Some(raw.to_vec()),
    });
    decoded.map_or(Cow::Borrowed(part.contents()), Cow::Owned)
}

#[cfg(test)]
mod tests;
