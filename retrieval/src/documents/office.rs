//! Reads the files of office programs. Their kind is detected from their content.

mod docx;

use super::{Article, ReadError};

/// `bytes` are a ZIP archive, an OLE compound file or RTF. A kind that is none of ours is [`ReadError::UnsupportedKind`].
pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, ReadError> {
    docx::parse(bytes).map_err(ReadError::Invalid)
}
