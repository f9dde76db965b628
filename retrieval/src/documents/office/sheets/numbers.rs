//! Writes a number as a cell of Excel's shows it: `15%` and not `0.15`, a date and not a count of days.

use std::collections::HashMap;

use ssfmt::{DateSystem, FormatOptions, NumberFormat};

use super::SheetCell;
use crate::documents::office::line::{Format, Line};

/// Excel allows no longer code.
const MAX_CODE_CHARACTERS: usize = 255;
/// The day after 9999-12-31.
const END_OF_DAYS: f64 = 2_958_466.0;
const HALF_SECOND: f64 = 0.5 / 86_400.0;

/// Without a format, a number is written with the 15 digits that Excel keeps.
#[derive(Clone, Default)]
pub(in crate::documents::office) struct NumberStyle(Option<std::rc::Rc<NumberFormat>>);

/// A workbook's own formats, by their ids.
pub(super) type OwnStyles = HashMap<u32, NumberStyle>;

#[derive(Clone, Default)]
pub(super) struct CellStyle {
    pub font: Format,
    pub number: NumberStyle,
}

impl NumberStyle {
    pub fn of_code(code: &str) -> Self {
        // The first two follow the reader's regional settings, and the third hides the number.
        let code = match code {
            _ if code.starts_with("[$-F800]") || code.starts_with("[$-x-sysdate]") => "yyyy-mm-dd",
            _ if code.starts_with("[$-F400]") || code.starts_with("[$-x-systime]") => "h:mm:ss",
            ";;" | ";;;" => "\" \"",
            _ => code,
        };
        let is_usable = !code.eq_ignore_ascii_case("general")
            && code != "@"
            && code.chars().count() <= MAX_CODE_CHARACTERS;
        Self(is_usable.then(|| NumberFormat::parse(code).ok()).flatten().map(Into::into))
    }

    /// The built-in dates and currencies differ from one country to another, so they are written in a neutral way.
    pub(super) fn of_id(id: u32, own: &OwnStyles) -> Self {
        let built_in = || match id {
            14 | 27..=31 | 36 | 50..=54 | 57 | 58 => "yyyy-mm-dd",
            22 => "yyyy-mm-dd h:mm",
            32..=35 | 55 | 56 => "h:mm:ss",
            5 | 6 | 41 | 42 => "#,##0",
            7 | 8 | 43 | 44 => "#,##0.00",
            47 => "mm:ss.0",
            _ => ssfmt::format_code_from_id(id).unwrap_or("General"),
        };
        own.get(&id).cloned().unwrap_or_else(|| Self::of_code(built_in()))
    }

    pub fn show(&self, value: f64, is_1904: bool) -> String {
        let date_system = if is_1904 { DateSystem::Date1904 } else { DateSystem::Date1900 };
        let fits = value.is_finite() && (!self.is_date() || (0.0..END_OF_DAYS).contains(&value));
        let format = self.0.as_ref().filter(|_| fits);
        let rounded = match value.fract() {
            0.0 => value,
            // A time that rounds to midnight is on the next day.
            part if self.is_date() => {
                if part > 1.0 - HALF_SECOND {
                    value.ceil()
                } else {
                    value
                }
            }
            // 1.005 is stored as slightly less, but Excel rounds it up.
            _ => value * (1.0 + f64::EPSILON),
        };
        let shown = format
            .and_then(|it| it.try_format(rounded, &FormatOptions { date_system, ..Default::default() }).ok());
        shown.unwrap_or_else(|| general(value))
    }

    fn is_date(&self) -> bool {
        self.0.as_ref().is_some_and(|format| format.is_date_format())
    }
}

impl CellStyle {
    pub fn text_cell(&self, text: &str) -> SheetCell {
        let mut line = Line::default();
        line.push(text, self.font);
        SheetCell::of_line(&line)
    }

    pub fn number_cell(&self, value: f64, is_1904: bool) -> SheetCell {
        let cell = self.text_cell(&self.number.show(value, is_1904));
        let is_year = cell.text.len() == 4 && !cell.is_figure && (1500.0..2100.0).contains(&value);
        SheetCell { is_figure: !is_year && !self.number.is_date(), ..cell }
    }
}

fn general(value: f64) -> String {
    let rounded: f64 = format!("{value:.14e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-9..1e21).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:E}")
    }
}
