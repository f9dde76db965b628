//! Reads the files of office programs. Their kind is detected from their content.

mod blocks;
mod chart;
mod counters;
mod docx;
mod drawing;
mod equations;
mod line;
mod markup;
mod odf;
mod output;
mod package;
mod pptx;
mod rtf;
mod sheets;
mod symbols;

use std::io::Cursor;

use office_oxide::cfb::CfbReader;

use super::{Article, ReadError};
use package::Package;

const OLE_SIGNATURE: &[u8] = b"\xD0\xCF\x11\xE0";
const HAS_PASSWORD: &str = "it is protected by a password; save a copy without one";

/// `bytes` are a ZIP archive, an OLE compound file or RTF.
pub(super) fn parse(bytes: Vec<u8>) -> Result<Article, ReadError> {
    let article = if bytes.starts_with(b"{\\rtf") {
        rtf::parse(&bytes)
    } else if bytes.starts_with(OLE_SIGNATURE) {
        parse_compound_file(&bytes)
    } else {
        Package::open(bytes).and_then(|package| parse_package(&package))
    };
    article.map_err(ReadError::Invalid)
}

fn parse_package(package: &Package) -> Result<Article, String> {
    if package.has("content.xml") || package.has("encrypted-package") {
        return odf::parse(package);
    }
    let main = package.main_part()?.ok_or("it is a zip archive with no office document in it")?;
    if main.ends_with(".bin") {
        return Err("it is a binary Excel workbook (XLSB); save it as XLSX".into());
    }
    let source = package.required(&main)?;
    let tree = crate::xml::parse(&source)?;
    let root = tree.root_element();
    let mut output = output::Output::default();
    match markup::name(root) {
        "document" => docx::read(package, &main, root, &mut output)?,
        "presentation" => pptx::read(package, &main, root, &mut output)?,
        "workbook" => sheets::xlsx::read(package, &main, root, &mut output)?,
        _ => return Err("it is an office file, but no document, presentation or workbook".into()),
    }
    if let Ok(Some(properties)) = package.read("docProps/core.xml")
        && let Ok(tree) = crate::xml::parse(&properties)
    {
        output.describe(tree.root_element());
    }
    Ok(output.finish())
}

fn parse_compound_file(bytes: &[u8]) -> Result<Article, String> {
    let mut file = CfbReader::new(Cursor::new(bytes)).map_err(damaged)?;
    if file.has_root_entry("EncryptedPackage") {
        Err(HAS_PASSWORD.into())
    } else if file.has_root_entry("WordDocument") {
        Err("it is in Word's old format (DOC); save it as DOCX".into())
    } else if file.has_root_entry("PowerPoint Document") {
        Err("it is in PowerPoint's old format (PPT); save it as PPTX".into())
    } else if let Some(name) = ["Workbook", "Book"].into_iter().find(|name| file.has_root_entry(name)) {
        sheets::xls::parse(bytes, &file.open_stream(name).map_err(damaged)?)
    } else {
        Err("it is an OLE compound file with no office document in it".into())
    }
}

fn damaged(error: impl std::fmt::Display) -> String {
    format!("it is damaged or cut short ({error})")
}

#[cfg(test)]
mod tests;
