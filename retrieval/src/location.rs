//! Says where in its file a piece of text is, other than by its page.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Every passage stores its locations, so a longer name or heading is cut.
const MAX_NAME_CHARACTERS: usize = 120;

/// Where a quote is in its source. Each field is set only if the source has such parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Location {
    /// The name of the mail attachment that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attachment: Option<String>,
    /// The page of that attachment. A source's own pages are counted apart from its locations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<u32>,
    /// The slide, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slide: Option<u32>,
    /// The name of the sheet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
    /// The row of that sheet, as a spreadsheet program numbers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<u32>,
    /// The cell of a notebook, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cell: Option<u32>,
    /// The nearest heading above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heading: Option<String>,
    /// Whether the text was recognised in an image, and so may differ from what the page says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ocr: bool,
}

/// Writes it as in a citation: `sheet “Budget”, row 7`.
impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { attachment, page, slide, sheet, row, cell, heading, ocr } = self;
        let parts = [
            attachment.as_ref().map(|name| format!("attachment “{name}”")),
            page.map(|page| format!("p. {page}")),
            slide.map(|slide| format!("slide {slide}")),
            sheet.as_ref().map(|name| format!("sheet “{name}”")),
            row.map(|row| format!("row {row}")),
            cell.map(|cell| format!("cell {cell}")),
            heading.as_ref().map(|heading| format!("under “{heading}”")),
            ocr.then(|| "OCR".to_owned()),
        ];
        formatter.pad(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

/// The locations of a text. Each holds from its byte until the next one's, and they are in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub(crate) struct Locations(Vec<(usize, Location)>);

impl Locations {
    /// Sets the location of the text from this byte on. `start` must not be below that of an earlier call.
    pub fn set(&mut self, start: usize, mut location: Location) {
        for name in
            [&mut location.attachment, &mut location.sheet, &mut location.heading].into_iter().flatten()
        {
            *name = crate::words::one_line(&String::from_iter(name.chars().take(MAX_NAME_CHARACTERS)));
        }
        self.0.pop_if(|(last, _)| *last >= start);
        if self.0.last().map_or(location != Location::default(), |(_, last)| *last != location) {
            self.0.push((start, location));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Location)> {
        self.0.iter().map(|(start, location)| (*start, location))
    }

    pub fn at(&self, byte: usize) -> Option<&Location> {
        let (_, location) = self.0[..self.0.partition_point(|(start, _)| *start <= byte)].last()?;
        Some(location).filter(|location| **location != Location::default())
    }

    /// Returns the locations of a slice of the text, counted from the start of that slice.
    pub fn of_slice(&self, slice: Range<usize>) -> Self {
        let first = self.0.partition_point(|(start, _)| *start <= slice.start).saturating_sub(1);
        let mut within = Self::default();
        for (start, location) in self.0[first..].iter().take_while(|(start, _)| *start < slice.end) {
            within.set(start.saturating_sub(slice.start), location.clone());
        }
        within
    }

    /// Adds the locations of a text that is appended at `offset`.
    pub fn append(&mut self, offset: usize, other: &Self) {
        self.set(offset, Location::default());
        for (start, location) in other.iter() {
            self.set(offset + start, location.clone());
        }
    }
}
