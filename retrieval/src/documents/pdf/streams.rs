//! Finds damage in a page's content streams. `pdf_oxide` keeps what it can of a damaged stream, and reports nothing.

use std::io::{self, Read};

use flate2::read::ZlibDecoder;
use pdf_oxide::PdfDocument;
use pdf_oxide::object::Object;

use crate::documents::MAX_BYTES;

/// Whether a stream that draws this page, or one of the forms on it, is missing or does not decode to its end.
pub(super) fn are_damaged(file: &PdfDocument, page: usize) -> bool {
    let Ok(page) = file.get_page(page) else { return true };
    let field = |object: &Object, name: &str| file.resolve_object(object.as_dict()?.get(name)?).ok();
    let mut streams = Vec::new();
    if let Some(contents) = page.as_dict().and_then(|page| page.get("Contents")) {
        match file.resolve_object(contents) {
            Ok(Object::Array(parts)) => streams.extend(parts),
            _ => streams.push(contents.clone()),
        }
    }
    streams.retain(|stream| !matches!(stream, Object::Null));
    let objects = field(&page, "Resources").and_then(|resources| field(&resources, "XObject"));
    let is_form =
        |object: &Object| field(object, "Subtype").is_some_and(|kind| kind.as_name() == Some("Form"));
    let objects = objects.iter().filter_map(Object::as_dict).flat_map(|objects| objects.values());
    streams.extend(objects.filter_map(|object| file.resolve_object(object).ok()).filter(is_form));

    let is_intact = |stream: &Object| {
        let Ok(stream) = file.resolve_object(stream) else { return false };
        let Object::Stream { data, .. } = &stream else { return false };
        let filter = field(&stream, "Filter");
        let first_filter = filter.as_ref().and_then(|it| it.as_array().map_or(Some(it), |all| all.first()));
        match first_filter.and_then(Object::as_name) {
            // Only `pdf_oxide` can decrypt a stream, so an encrypted one is not checked.
            _ if file.is_encrypted() || data.is_empty() => true,
            Some("FlateDecode") => {
                io::copy(&mut ZlibDecoder::new(&data[..]).take(MAX_BYTES), &mut io::sink()).is_ok()
            }
            _ => stream.decode_stream_data().is_ok(),
        }
    };
    !streams.iter().all(is_intact)
}
