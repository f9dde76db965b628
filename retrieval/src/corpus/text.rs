//! A file's bytes as text, in whichever encoding it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// The most that is held in memory at once: one document, or one line of JSON Lines.
pub(super) const MAX_BYTES: u64 = 64 << 20;

/// The file's bytes without a byte-order mark, and with UTF-16 turned into UTF-8.
pub(super) fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut reader = BufReader::new(File::open(path)?);
    let start = reader.fill_buf()?;
    let (encoding, mark) = Encoding::for_bom(start).unwrap_or(match start {
        [1..=255, 0, 1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, 0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    reader.consume(mark);
    if encoding == UTF_8 {
        return Ok(Box::new(reader));
    }
    let bytes = read_whole(reader)?;
    Ok(Box::new(Cursor::new(encoding.decode_without_bom_handling(&bytes).0.into_owned())))
}

pub(super) fn read_whole(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MB; split it", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Line ends become `\n`, so that a quote is the same whichever system saved the file.
pub(super) fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    if bytes.contains(&0) {
        return Err("it is not text");
    }
    let text = match std::str::from_utf8(bytes) {
        Ok(text) => text.into(),
        // Western text has an accent here and there. In other scripts they would come in runs,
        // and reading those as Western would put nonsense in quotes.
        Err(_) if bytes.windows(3).any(|run| run.iter().all(|byte| !byte.is_ascii())) => {
            return Err("its encoding is not known; save it as UTF-8");
        }
        Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
    };
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}
