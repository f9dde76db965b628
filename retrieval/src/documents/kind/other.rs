//! Says what a file of a kind that is not read is.

use super::{ASSET_EXTENSIONS, OLE_SIGNATURE};
use crate::documents::Origin;

const IMAGE: &str = "it is an image";
const RECORDING: &str = "it is sound or video";
const ARCHIVE: &str = "it is an archive, which must be unpacked first";
const PROGRAM: &str = "it is a program";

/// Each has the byte at which the signature starts.
#[rustfmt::skip]
const SIGNATURES: [(usize, &[u8], &str); 27] = [
    (0, b"\x89PNG", IMAGE), (0, b"\xFF\xD8\xFF", IMAGE), (0, b"GIF8", IMAGE), (0, b"II*\0", IMAGE), (0, b"MM\0*", IMAGE),
    (0, b"BM", IMAGE), (8, b"WEBP", IMAGE), (4, b"ftyphei", IMAGE), (4, b"ftypavif", IMAGE),
    (4, b"ftyp", RECORDING), (0, b"RIFF", RECORDING), (0, b"ID3", RECORDING), (0, b"OggS", RECORDING),
    (0, b"fLaC", RECORDING), (0, b"\x1A\x45\xDF\xA3", RECORDING),
    (0, b"PK", ARCHIVE), (0, b"\x1F\x8B", ARCHIVE), (0, b"7z\xBC\xAF", ARCHIVE), (0, b"Rar!", ARCHIVE),
    (0, b"\xFD7zXZ", ARCHIVE), (0, b"BZh", ARCHIVE), (257, b"ustar", ARCHIVE),
    (0, b"\x7FELF", PROGRAM), (0, b"MZ", PROGRAM),
    (0, b"SQLite format", "it is a database"),
    (0, b"!BDN", "it is an Outlook mailbox, which must be exported as mbox"),
    (0, OLE_SIGNATURE, "it is in an old binary format of Microsoft's"),
];

pub(in crate::documents) fn describe(head: &[u8], origin: &Origin) -> &'static str {
    let signed = SIGNATURES
        .iter()
        .find(|(at, signature, _)| head.get(*at..).is_some_and(|it| it.starts_with(signature)));
    match &*origin.extension() {
        "svg" | "ps" | "eps" => "it is a drawing",
        "msg" => "it is an Outlook message, which must be saved as .eml",
        "pages" | "numbers" | "key" => "it is in the format of Apple's Pages, Numbers or Keynote",
        "mobi" | "azw" | "azw3" => "it is a Kindle book",
        extension if signed.is_none() && ASSET_EXTENSIONS.contains(&extension) => {
            "it is a style sheet, a script or the like"
        }
        _ => signed.map_or("it is not text, and its format is unknown", |(_, _, description)| description),
    }
}
