//! Turns the codes that a page shows into text and widths.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use pdf_oxide::fonts::{Encoding, FontInfo, MappingProvenance};
use unicode_normalization::UnicodeNormalization;

use super::geometry::median;

/// Stands for a glyph whose font does not say what it is. Leaving it out would turn `50 μg` into `50 g`.
pub(super) const UNKNOWN: &str = "\u{FFFD}";
/// The Symbol font's characters from code 0x20 on, and from code 0xA0 on.
const SYMBOL_LOW: &str =
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼";
const SYMBOL_HIGH: &str =
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊〈®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪ 〉∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭";

pub(super) struct Font {
    info: FontInfo,
    /// The font's name in lower case, without the prefix of a subset.
    name: String,
    /// Whether the codes are only numbers of glyphs, so that any text for them would be a guess.
    is_opaque: bool,
    pub is_bold: bool,
    pub is_vertical: bool,
    /// The height of the type at size 1. Only a Type 3 font can choose it.
    pub em: f32,
    decoded: RefCell<HashMap<u32, (Rc<str>, f32)>>,
}

impl Font {
    pub fn new(info: FontInfo) -> Self {
        let name = info.base_font.rsplit('+').next().unwrap_or_default().to_lowercase();
        let widths = info.widths.iter().flatten().map(|width| (width * info.font_matrix_a).abs());
        let em = median(widths.filter(|width| *width > 0.0)).map(|width| 2.0 * width);
        let em = em.filter(|em| info.subtype == "Type3" && !(0.4..2.5).contains(em)).unwrap_or(1.0);
        let is_unicode = ["UCS2", "UTF"].iter().any(|form| encoding_name(&info).contains(form));
        let is_opaque = !is_unicode && info.best_mapping_provenance() == MappingProvenance::Fallback;
        let is_bold = ["bold", "black", "-medi", "cmbx", "sfbx"].iter().any(|weight| name.contains(weight));
        let is_vertical = info.wmode == 1;
        Self { info, name, is_opaque, is_bold, is_vertical, em, decoded: RefCell::default() }
    }

    /// Splits a string into the bytes of each code.
    pub fn codes<'a>(&self, mut bytes: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let encoding = encoding_name(&self.info);
        let is_simple = self.info.subtype != "Type0" || encoding.contains("OneByte");
        let is_utf8 = encoding.contains("UTF8");
        let is_shift_jis = encoding.contains("RKSJ");
        let is_mixed = is_shift_jis || ["EUC", "GBK", "B5", "UHC"].iter().any(|name| encoding.contains(name));
        std::iter::from_fn(move || {
            let length = match *bytes.first()? {
                _ if is_simple => 1,
                first if is_utf8 => first.leading_ones().clamp(1, 4) as usize,
                0..0x80 if is_mixed => 1,
                0xA0..0xE0 if is_shift_jis => 1,
                _ => 2,
            };
            bytes.split_off(..length.min(bytes.len()))
        })
    }

    /// Returns a code's text, and its width at size 1.
    pub fn glyph(&self, code: &[u8]) -> (Rc<str>, f32) {
        let number = code.iter().fold(0, |number, &byte| number << 8 | u32::from(byte));
        let decode = || {
            let text = match encoding_name(&self.info).contains("UTF8") {
                true => String::from_utf8_lossy(code).into_owned(),
                false => self.text(number),
            };
            (text.into(), self.info.get_glyph_width(number as u16) * self.info.font_matrix_a)
        };
        self.decoded.borrow_mut().entry(number).or_insert_with(decode).clone()
    }

    fn text(&self, code: u32) -> String {
        let is_symbol = self.name.starts_with("symbol") || self.name.starts_with("standardsym");
        let is_wingdings = self.name.starts_with("wingdings");
        let by_position = |position: u32| if is_symbol { symbol(position) } else { self.wingding(position) };
        let ascii =
            || char::from_u32(code).filter(|c| self.info.subtype != "Type0" && matches!(c, ' '..='~'));
        let mapped = self.info.char_to_unicode(code).filter(|_| !self.is_opaque);
        let mapped = mapped.or_else(|| ascii().map(String::from)).unwrap_or_else(|| UNKNOWN.to_owned());
        if (self.name.starts_with("cmex") || self.name.starts_with("lmmathextension"))
            && let Some(sign) = large_sign(code)
                .filter(|_| self.info.subtype != "Type0" && self.info.diff_glyph_names.is_empty())
        {
            return sign.into();
        }
        let is_plain_symbol =
            self.name == "symbol" && self.info.to_unicode.is_none() && self.info.diff_glyph_names.is_empty();
        if is_plain_symbol && self.info.subtype != "Type0" {
            return symbol(code).into();
        }
        let corrected = mapped.chars().map(|character| match character {
            '\u{F020}'..='\u{F0FF}' if is_symbol || is_wingdings => by_position(character as u32 - 0xF000),
            'A'..='Z' | 'a'..='z' if is_symbol => symbol(character as u32),
            '!'..='ÿ' if is_wingdings => by_position(character as u32),
            '\u{F0B7}' | '\u{F0A7}' => '•',
            '\u{E000}'..='\u{F8FF}' | '\0'..='\u{8}' | '\u{E}'..='\u{1F}' => char::REPLACEMENT_CHARACTER,
            _ => character,
        });
        clean_text(&String::from_iter(corrected))
    }

    /// Wingdings are pictures, which serve as bullets unless they are ticks or boxes.
    fn wingding(&self, position: u32) -> char {
        match (self.name.contains('2'), position) {
            (_, 0x20) => ' ',
            (false, 0x6F..=0x72 | 0xA8) | (true, 0x2A | 0xA3) => '☐',
            (false, 0x78 | 0xFD | 0xFE) | (true, 0x51..=0x54) => '☑',
            (false, 0xFC) | (true, 0x50) => '✓',
            (false, 0xFB) | (true, 0x4F) => '✗',
            (false, 0xE0 | 0xE8) => '→',
            _ => '•',
        }
    }
}

fn encoding_name(info: &FontInfo) -> &str {
    if let Encoding::Standard(name) = &info.encoding { name } else { "" }
}

/// TeX's font of large signs is often mapped to the Latin letters that have the same codes.
fn large_sign(code: u32) -> Option<char> {
    match code {
        0x00 | 0x10 | 0x12 | 0x20 => Some('('),
        0x01 | 0x11 | 0x13 | 0x21 => Some(')'),
        0x02 | 0x14 | 0x22 | 0x68 => Some('['),
        0x03 | 0x15 | 0x23 | 0x69 => Some(']'),
        0x08 | 0x1A | 0x28 | 0x6E => Some('{'),
        0x09 | 0x1B | 0x29 | 0x6F => Some('}'),
        0x50 | 0x58 => Some('∑'),
        0x51 | 0x59 => Some('∏'),
        0x52 | 0x5A => Some('∫'),
        0x70..=0x74 => Some('√'),
        _ => None,
    }
}

fn symbol(position: u32) -> char {
    let character = match position as usize {
        low @ 0x20..0xA0 => SYMBOL_LOW.chars().nth(low - 0x20),
        high @ 0xA0.. => SYMBOL_HIGH.chars().nth(high - 0xA0),
        _ => None,
    };
    character.unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// Writes ligatures and the joined forms of Arabic as their letters, so that a search finds them.
pub(super) fn clean_text(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{FB00}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}' => {
                cleaned.extend(std::iter::once(character).nfkc().skip_while(|it| *it == ' '));
            }
            '☒' => cleaned.push('☑'),
            '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{202A}'..='\u{202E}' | '\u{FEFF}' => {}
            _ if character.is_whitespace() => cleaned.push(' '),
            _ if character.is_control() => {}
            _ => cleaned.push(character),
        }
    }
    cleaned
}
