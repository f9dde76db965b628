//! Looks up the objects of an open PDF.

use std::collections::HashSet;

use pdf_oxide::PdfDocument;
use pdf_oxide::encryption::EncryptionHandler;
use pdf_oxide::object::Object;
use pdf_oxide::optional_content::{compute_default_off_ocgs, decode_pdf_text_string};

use super::geometry::Rect;

pub(super) struct File {
    pub document: PdfDocument,
    /// The names of the layers that are switched off when the file is opened.
    pub hidden_layers: HashSet<String>,
    /// `pdf_oxide` decrypts the content of a page, but not that of a form which the page draws.
    decryption: Option<EncryptionHandler>,
}

impl File {
    pub fn new(document: PdfDocument) -> Self {
        let hidden_layers = compute_default_off_ocgs(&document);
        let mut file = Self { document, hidden_layers, decryption: None };
        file.decryption = file.decryption_without_password();
        file
    }

    fn decryption_without_password(&self) -> Option<EncryptionHandler> {
        let trailer = self.document.trailer();
        let id = self.list(trailer, "ID").first().and_then(Object::as_string).unwrap_or_default().to_vec();
        let mut handler = EncryptionHandler::new(&self.get(trailer, "Encrypt")?, id).ok()?;
        handler.authenticate(b"").ok()?.then_some(handler)
    }

    pub fn resolve(&self, object: &Object) -> Option<Object> {
        self.document.resolve_object(object).ok().filter(|object| !object.is_null())
    }

    pub fn get(&self, object: &Object, key: &str) -> Option<Object> {
        self.resolve(object.as_dict()?.get(key)?)
    }

    pub fn name(&self, object: &Object, key: &str) -> Option<String> {
        Some(self.get(object, key)?.as_name()?.to_owned())
    }

    pub fn number(&self, object: &Object, key: &str) -> Option<f32> {
        number(&self.get(object, key)?)
    }

    pub fn list(&self, object: &Object, key: &str) -> Vec<Object> {
        let Some(Object::Array(items)) = self.get(object, key) else { return Vec::new() };
        items.iter().filter_map(|item| self.resolve(item)).collect()
    }

    pub fn numbers(&self, object: &Object, key: &str) -> Vec<f32> {
        self.list(object, key).iter().filter_map(number).collect()
    }

    pub fn rect(&self, object: &Object, key: &str) -> Option<Rect> {
        let [left, bottom, right, top] = self.numbers(object, key)[..] else { return None };
        Some(Rect::around([(left, bottom), (right, top)]))
    }

    /// Decodes the stream that `reference` points to.
    pub fn data(&self, reference: &Object) -> Option<Vec<u8>> {
        let stream = self.resolve(reference)?;
        let Some((handler, id)) = self.decryption.as_ref().zip(reference.as_reference()) else {
            return stream.decode_stream_data().ok();
        };
        let generation = u32::from(id.r#gen);
        let decrypt = |data: &[u8]| handler.decrypt_stream(data, id.id, generation);
        stream.decode_stream_data_with_decryption(Some(&decrypt), id.id, generation).ok()
    }
}

fn number(object: &Object) -> Option<f32> {
    object.as_real().map(|real| real as f32).or(object.as_integer().map(|integer| integer as f32))
}

pub(super) fn text(object: &Object) -> Option<String> {
    object.as_string().map(decode_pdf_text_string)
}
