//! Reads an RTF file's fonts, and decodes its text by their code pages.

use std::collections::HashMap;

use encoding_rs::Encoding;

use super::tokens::{self, Token};
use crate::documents::office::symbols::Font;

pub(super) struct Fonts {
    by_number: HashMap<i32, (Font, Option<&'static Encoding>)>,
    default_encoding: &'static Encoding,
    pub default_number: i32,
}

/// Collects bytes and `\u` characters, since one character may take several of either.
#[derive(Default)]
pub(super) struct Decoder {
    bytes: Vec<u8>,
    units: Vec<u16>,
    /// How many more characters stand in for the last `\u`, for readers that do not know it.
    to_skip: usize,
}

impl Fonts {
    pub fn new(document: &[Token]) -> Self {
        let table =
            tokens::groups(document).find(|it| tokens::destination(it) == "fonttbl").unwrap_or_default();
        // An entry is a group, or in older files ends with its name.
        let bare = table.split_inclusive(|token| matches!(token, Token::Text(text) if text.contains(&b';')));
        let mut by_number = HashMap::new();
        for entry in bare.chain(tokens::groups(table)) {
            let Some(number) = tokens::number(entry, "f") else { continue };
            let name =
                entry.iter().filter_map(|it| if let Token::Text(text) = it { Some(*text) } else { None });
            let font = Font::named(&String::from_utf8_lossy(&Vec::from_iter(name).concat()));
            let page = tokens::number(entry, "cpg").or(tokens::number(entry, "fcharset").and_then(code_page));
            by_number.insert(number, (font, page.and_then(encoding)));
        }
        let page = tokens::number(document, "ansicpg").or(tokens::number(document, "mac").map(|_| 10000));
        Self {
            by_number,
            default_encoding: page.and_then(encoding).unwrap_or(encoding_rs::WINDOWS_1252),
            default_number: tokens::number(document, "deff").unwrap_or(0),
        }
    }

    pub fn font(&self, number: i32) -> Font {
        self.by_number.get(&number).map(|(font, _)| *font).unwrap_or_default()
    }

    /// Returns all the text in a group, such as a title or a field's instruction.
    pub fn plain_text(&self, group: &[Token]) -> String {
        let mut text = String::new();
        let mut decoder = Decoder::default();
        let mut stand_ins = 1;
        for token in group {
            if !decoder.accept(token, stand_ins, self, self.default_number) {
                text += &decoder.take(self, self.default_number);
            }
            match token {
                Token::Group(inner) => text += &self.plain_text(inner),
                Token::Word("uc", count) => stand_ins = count.unwrap_or(1).max(0) as usize,
                _ => {}
            }
        }
        text + &decoder.take(self, self.default_number)
    }
}

impl Decoder {
    /// Returns whether the token was text.
    pub fn accept(&mut self, token: &Token, stand_ins: usize, fonts: &Fonts, font: i32) -> bool {
        let bytes = match token {
            // Scripts write UTF-8 into RTF, though the format does not allow it.
            Token::Text(bytes)
                if self.to_skip == 0
                    && !bytes.is_ascii()
                    && let Ok(text) = str::from_utf8(bytes) =>
            {
                self.decode_bytes(fonts, font);
                self.units.extend(text.replace(['\r', '\n'], "").encode_utf16());
                return true;
            }
            Token::Text(bytes) => bytes,
            Token::Byte(byte) => std::slice::from_ref(byte),
            Token::Word("u", Some(unit)) => {
                self.decode_bytes(fonts, font);
                self.units.push(*unit as u16);
                self.to_skip = stand_ins;
                return true;
            }
            _ => return false,
        };
        for &byte in bytes.iter().filter(|byte| !b"\r\n\0".contains(byte)) {
            match self.to_skip.checked_sub(1) {
                Some(left) => self.to_skip = left,
                None => self.bytes.push(byte),
            }
        }
        true
    }

    pub fn take(&mut self, fonts: &Fonts, font: i32) -> String {
        self.decode_bytes(fonts, font);
        self.to_skip = 0;
        String::from_utf16_lossy(&std::mem::take(&mut self.units))
    }

    fn decode_bytes(&mut self, fonts: &Fonts, font: i32) {
        match fonts.by_number.get(&font).copied().unwrap_or_default() {
            (Font::Text, encoding) => {
                let (text, _) =
                    encoding.unwrap_or(fonts.default_encoding).decode_without_bom_handling(&self.bytes);
                self.units.extend(text.encode_utf16());
            }
            _ => self.units.extend(self.bytes.iter().map(|byte| u16::from(*byte))),
        }
        self.bytes.clear();
    }
}

fn code_page(character_set: i32) -> Option<i32> {
    Some(match character_set {
        0 => 1252,
        77 => 10000,
        128 => 932,
        129 => 949,
        134 => 936,
        136 => 950,
        161 => 1253,
        162 => 1254,
        163 => 1258,
        177 => 1255,
        178 => 1256,
        186 => 1257,
        204 => 1251,
        222 => 874,
        238 => 1250,
        _ => return None,
    })
}

fn encoding(code_page: i32) -> Option<&'static Encoding> {
    match code_page {
        866 => Some(encoding_rs::IBM866),
        932 => Some(encoding_rs::SHIFT_JIS),
        936 => Some(encoding_rs::GBK),
        949 => Some(encoding_rs::EUC_KR),
        950 => Some(encoding_rs::BIG5),
        10000 => Some(encoding_rs::MACINTOSH),
        65001 => Some(encoding_rs::UTF_8),
        _ => Encoding::for_label(format!("windows-{code_page}").as_bytes()),
    }
}
