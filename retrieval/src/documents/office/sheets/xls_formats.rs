//! Reads the fonts, number formats and hidden parts of an XLS workbook from its records (BIFF8).

use std::collections::HashMap;

use super::Spans;
use super::numbers::{CellStyle, NumberStyle, OwnStyles};
use super::xlsx::Runs;
use crate::documents::office::blocks::Block;
use crate::documents::office::line::{Format, Script};
use crate::documents::office::symbols::Font;

const BIFF8: u16 = 0x0600;
const HEADER: u16 = 0x14;
const FOOTER: u16 = 0x15;
const DATE_1904: u16 = 0x22;
const FONT: u16 = 0x31;
const CONTINUE: u16 = 0x3C;
const COLUMNS: u16 = 0x7D;
const SHEET: u16 = 0x85;
const FILTER: u16 = 0x9D;
const CELL_STYLE: u16 = 0xE0;
const SHARED_STRINGS: u16 = 0xFC;
const STRING_CELL: u16 = 0xFD;
const ROW: u16 = 0x208;
const NUMBER_FORMAT: u16 = 0x41E;

#[derive(Default)]
pub(super) struct Formats {
    pub styles: Vec<CellStyle>,
    pub is_1904: bool,
    /// The shared strings that have several fonts, by their indices.
    pub rich_strings: HashMap<u32, Runs>,
    pub sheets: HashMap<String, SheetFormats>,
    fonts: Vec<Format>,
    own_styles: OwnStyles,
    /// The name of the sheet that starts at each byte of the stream.
    sheet_starts: HashMap<usize, String>,
}

#[derive(Default)]
pub(super) struct SheetFormats {
    /// The index of the rich string in each row and column.
    pub strings: HashMap<(u32, u32), u32>,
    pub hidden_rows: Spans,
    pub hidden_columns: Spans,
    pub has_filter: bool,
    pub margins: Vec<Block>,
}

/// The unread bytes of a record, and of the records that continue it.
struct Record<'a> {
    data: &'a [u8],
    following: &'a [u8],
}

impl Formats {
    /// An older workbook than Excel 97's gives no formats.
    pub fn read(stream: &[u8]) -> Self {
        let mut formats = Self::default();
        let mut rest = if stream.get(4..6) == Some(&BIFF8.to_le_bytes()) { stream } else { &[] };
        let mut sheet = None;
        while let Some((kind, mut record)) = Record::split(rest) {
            sheet = formats.sheet_starts.remove(&(stream.len() - rest.len())).or(sheet);
            rest = record.following;
            match &sheet {
                Some(name) => formats.add_to_sheet(name, kind, &mut record),
                None => formats.add(kind, &mut record),
            };
        }
        formats
    }

    fn add(&mut self, kind: u16, record: &mut Record) -> Option<()> {
        match kind {
            DATE_1904 => self.is_1904 = record.number(2)? == 1,
            FONT => {
                let [_, flags, _, weight, script, _, _] = record.words()?;
                let length = record.number(1)?;
                let font = Format {
                    is_struck: Some(flags & 8 != 0),
                    is_hidden: None,
                    is_bold: Some(weight >= 700),
                    script: [Script::Level, Script::Raised, Script::Lowered].get(script as usize).copied(),
                    font: record.string(length).map(|name| Font::named(&name)),
                };
                // No font has the number 4.
                self.fonts.extend(std::iter::repeat_n(font, if self.fonts.len() == 3 { 2 } else { 1 }));
            }
            NUMBER_FORMAT => {
                let [id, length] = record.words()?;
                self.own_styles.insert(id, NumberStyle::of_code(&record.string(length)?));
            }
            CELL_STYLE => {
                let [font, number] = record.words()?;
                let font = self.fonts.get(font as usize).copied().unwrap_or_default();
                self.styles.push(CellStyle { font, number: NumberStyle::of_id(number, &self.own_styles) });
            }
            SHEET => {
                let start = record.number(4)?;
                record.skip(2)?;
                let length = record.number(1)?;
                self.sheet_starts.insert(start as usize, record.string(length)?);
            }
            SHARED_STRINGS => {
                record.skip(4)?;
                for index in 0..record.number(4)? {
                    self.add_shared_string(index, record)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_shared_string(&mut self, index: u32, record: &mut Record) -> Option<()> {
        let length = record.number(2)?;
        let flags = record.number(1)?;
        let run_count = if flags & 8 != 0 { record.number(2)? } else { 0 };
        let phonetic_bytes = if flags & 4 != 0 { record.number(4)? } else { 0 };
        let units = record.units(length, flags)?;
        let mut runs = Runs::new();
        let mut start = 0;
        let mut font = None;
        for _ in 0..run_count {
            let [next_start, next_font] = record.words()?;
            let end = (next_start as usize).clamp(start, units.len());
            runs.push((String::from_utf16_lossy(&units[start..end]), font));
            start = end;
            font = self.fonts.get(next_font as usize).copied();
        }
        if run_count > 0 {
            runs.push((String::from_utf16_lossy(&units[start..]), font));
            runs.retain(|(text, _)| !text.is_empty());
            self.rich_strings.insert(index, runs);
        }
        record.skip(phonetic_bytes)
    }

    fn add_to_sheet(&mut self, name: &str, kind: u16, record: &mut Record) -> Option<()> {
        let sheet = self.sheets.entry(name.to_owned()).or_default();
        match kind {
            FILTER => sheet.has_filter = true,
            HEADER | FOOTER => {
                let length = record.number(2)?;
                sheet.margins.push(super::margin(&record.string(length)?));
            }
            STRING_CELL => {
                let [row, column, _] = record.words()?;
                let index = record.number(4).filter(|index| self.rich_strings.contains_key(index))?;
                sheet.strings.insert((row, column), index);
            }
            // Each mask has the flag for hidden and the level in an outline, which must be 0.
            ROW => {
                let [row, _, _, _, _, _, flags] = record.words()?;
                sheet.hidden_rows.extend((flags & 0x27 == 0x20).then_some((row, row)));
            }
            COLUMNS => {
                let [first, last, _, _, flags] = record.words()?;
                sheet.hidden_columns.extend((flags & 0x701 == 1).then_some((first, last)));
            }
            _ => {}
        }
        Some(())
    }
}

impl<'a> Record<'a> {
    fn split(stream: &'a [u8]) -> Option<(u16, Self)> {
        let (head, rest) = stream.split_first_chunk::<4>()?;
        let (data, following) = rest.split_at_checked(u16::from_le_bytes([head[2], head[3]]).into())?;
        Some((u16::from_le_bytes([head[0], head[1]]), Self { data, following }))
    }

    /// Reads a little-endian number of so many bytes.
    fn number(&mut self, bytes: u32) -> Option<u32> {
        let mut number = 0;
        for at in 0..bytes {
            while self.data.is_empty() {
                (_, *self) = Self::split(self.following).filter(|(kind, _)| *kind == CONTINUE)?;
            }
            number |= u32::from(*self.data.split_off_first()?) << (8 * at);
        }
        Some(number)
    }

    fn words<const COUNT: usize>(&mut self) -> Option<[u32; COUNT]> {
        let mut words = [0; COUNT];
        for word in &mut words {
            *word = self.number(2)?;
        }
        Some(words)
    }

    fn skip(&mut self, bytes: u32) -> Option<()> {
        (0..bytes).try_for_each(|_| self.number(1).map(drop))
    }

    fn string(&mut self, length: u32) -> Option<String> {
        let flags = self.number(1)?;
        Some(String::from_utf16_lossy(&self.units(length, flags)?))
    }

    /// The first flag says whether a unit has two bytes. A record that continues a string has the flags anew.
    fn units(&mut self, length: u32, mut flags: u32) -> Option<Vec<u16>> {
        let mut units = Vec::new();
        for _ in 0..length {
            if self.data.is_empty() {
                flags = self.number(1)?;
            }
            units.push(self.number(1 + (flags & 1))? as u16);
        }
        Some(units)
    }
}
