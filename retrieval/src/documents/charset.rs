//! Decodes bytes to text. The encoding comes from a byte-order mark, a declared label or `chardetng`, in that order.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};

/// How many bytes the detector reads, counted from the first one that is not ASCII.
const SAMPLE_BYTES: usize = 64 << 10;
/// A text may have one malformed sequence in this many bytes. Each is shown as U+FFFD, as a browser does.
const BYTES_PER_MALFORMED: usize = 1000;
/// Text in a legacy encoding almost never begins with this many non-ASCII bytes that are valid UTF-8.
const UNMISTAKABLE_UTF8_BYTES: usize = 8;

pub(super) const NUL_BYTES: &str = "its NUL bytes suggest UTF-16 without a byte-order mark; save it as UTF-8";

pub(super) fn detect(bytes: &[u8], declared: Option<&'static Encoding>) -> &'static Encoding {
    // Servers often label UTF-8 with their default charset.
    let declared = declared.filter(|label| !label.is_ascii_compatible() || str::from_utf8(bytes).is_err());
    Encoding::for_bom(bytes).map(|(encoding, _)| encoding).or(declared).unwrap_or_else(|| {
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&bytes[..bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES)], false);
        detector.guess(None, Utf8Detection::Allow)
    })
}

/// Decodes the bytes without checking the result. Use [`try_decode`] for text that someone will read.
pub fn decode(bytes: &[u8], declared: Option<&'static Encoding>) -> String {
    normalise(&detect(bytes, declared).decode(bytes).0)
}

/// Decodes the bytes, or names the cause if the result would be garbage.
pub fn try_decode(bytes: &[u8], declared: Option<&'static Encoding>) -> Result<String, String> {
    let (text, encoding, is_malformed) = detect(bytes, declared).decode(bytes);
    let text = normalise(&text);
    let name = encoding.name();
    if text.matches('\0').count() > 1 + text.len() / 50 {
        Err(NUL_BYTES.into())
    } else if is_malformed && text.matches('\u{fffd}').count() > bytes.len() / BYTES_PER_MALFORMED {
        Err(format!("it is not valid {name} throughout; save it as UTF-8, and declare no other encoding"))
    } else if encoding != UTF_8 && begins_as_utf8(bytes) {
        Err(format!("it mixes UTF-8 with {name}; save it as UTF-8"))
    } else {
        Ok(text)
    }
}

fn begins_as_utf8(bytes: &[u8]) -> bool {
    let valid = &bytes[..Encoding::utf8_valid_up_to(bytes)];
    valid.iter().filter(|byte| !byte.is_ascii()).count() >= UNMISTAKABLE_UTF8_BYTES
}

/// Removes padding and terminal escapes, and turns line ends into `\n`, so that a quote is the same on every system.
fn normalise(text: &str) -> String {
    let text = console::strip_ansi_codes(text.trim_end_matches(['\0', '\u{1a}']));
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() }
}

/// Whether the bytes begin with a UTF-16 byte-order mark.
pub fn is_utf16(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// Returns the encoding that follows `charset=` in a header or a tag.
pub(super) fn declared_in(text: &str) -> Option<&'static Encoding> {
    let text = text.to_ascii_lowercase();
    let value = text.split_once("charset")?.1.trim_start().strip_prefix('=')?;
    let label =
        value.trim_start_matches([' ', '"', '\'']).split([' ', '"', '\'', ';', '/', '>', ',']).next()?;
    Encoding::for_label_no_replacement(label.as_bytes())
}
