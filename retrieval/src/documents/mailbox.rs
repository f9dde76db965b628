//! Splits an mbox file into its messages. It is read lazily, so it may be of any size.

use std::io::{BufRead, BufReader, Read};

use super::isolation::Parser;
use super::{Contents, MAX_BYTES, Origin, ReadError, Skipped, invalid};

/// Each message is a document of its own.
pub(super) fn read(input: impl Read + Send + 'static, origin: Origin) -> Contents {
    Box::new(messages(BufReader::new(input)).zip(1..).map(move |(message, number): (_, u64)| {
        let url = format!("{}?message={number}", origin.url);
        let document = message.and_then(|bytes| Parser::Mail.run(bytes)?.into_document(url, &origin));
        document.map_err(|cause| Skipped { place: format!("message {number}"), cause: cause.to_string() })
    }))
}

pub(super) fn messages(mut input: impl BufRead) -> impl Iterator<Item = Result<Vec<u8>, ReadError>> {
    let mut has_ended = false;
    let mut line = Vec::new();
    std::iter::from_fn(move || {
        let mut message = Vec::new();
        while !has_ended {
            line.clear();
            if let Err(error) = input.by_ref().take(MAX_BYTES).read_until(b'\n', &mut line) {
                has_ended = true;
                return Some(Err(invalid(error)));
            }
            has_ended = line.is_empty();
            if is_separator(&line) {
                if !message.is_empty() {
                    break;
                }
            } else if message.len() as u64 <= MAX_BYTES
                && !(message.is_empty() && line.trim_ascii().is_empty())
            {
                // A line of the text that would look like a separator was given a `>`.
                let quotes = line.iter().take_while(|&&byte| byte == b'>').count();
                message.extend(&line[usize::from(quotes > 0 && line[quotes..].starts_with(b"From "))..]);
            }
        }
        if message.len() as u64 > MAX_BYTES {
            return Some(Err(invalid(format!("it is larger than {} MB", MAX_BYTES >> 20))));
        }
        (!message.is_empty()).then_some(Ok(message))
    })
}

/// A separator has the sender and a time, which tells it from a sentence that a careless writer left unquoted.
pub(super) fn is_separator(line: &[u8]) -> bool {
    let Some(rest) = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line).strip_prefix(b"From ") else {
        return false;
    };
    let is_time = |bytes: &[u8]| matches!(bytes, [b'0'..=b'9', b':', b'0'..=b'9', b'0'..=b'9', b':']);
    matches!(rest.trim_ascii(), b"" | b"-") || rest.windows(5).any(is_time)
}
