//! Builds one article from several, such as the chapters of a book or a mail and its attachments.

use super::{Article, MAX_BYTES, ReadError, invalid};
use crate::location::Location;
use crate::tables;

/// A caveat names this many of the parts that were not read, and counts the rest.
const MAX_UNREAD_NAMED: usize = 5;

#[derive(Default)]
pub(super) struct Parts {
    whole: Article,
    unread: Vec<String>,
}

impl Parts {
    /// Adds a part after a blank line. `locate` adds the part's own place to each location within it.
    pub fn push(
        &mut self,
        part: Article,
        mut locate: impl FnMut(Location) -> Location,
    ) -> Result<(), ReadError> {
        let whole = &mut self.whole;
        if part.text.trim().is_empty() {
            return Ok(());
        }
        if (whole.text.len() + part.text.len()) as u64 > MAX_BYTES {
            return Err(invalid(format!("it has more than {} MB of text", MAX_BYTES >> 20)));
        }
        whole.text += if whole.text.is_empty() { "" } else { "\n\n" };
        let offset = whole.text.len();
        whole.text += &part.text;
        let all_tables = whole.tables.get_or_insert_default();
        for rows in part.tables.unwrap_or_else(|| tables::find(&part.text)) {
            tables::push(
                all_tables,
                &whole.text,
                offset + rows.start..offset + rows.end,
                rows.header.as_deref(),
            );
        }
        whole.locations.set(offset, locate(Location::default()));
        for (start, location) in part.locations.iter() {
            whole.locations.set(offset + start, locate(location.clone()));
        }
        if !part.keywords.is_empty() {
            whole.keywords += &format!("{}\n", part.keywords);
        }
        Ok(())
    }

    /// Records for the caveat that a part, or some of one, was not read.
    pub fn note_unread(&mut self, what_and_why: String) {
        self.unread.push(what_and_why);
    }

    /// It fails if there is no text and some part was not read, since that is then the cause.
    pub fn finish(mut self) -> Result<Article, ReadError> {
        let more = self.unread.len().saturating_sub(MAX_UNREAD_NAMED);
        self.unread.truncate(MAX_UNREAD_NAMED);
        self.unread.extend((more > 0).then(|| format!("{more} more parts were not read")));
        match (!self.unread.is_empty()).then(|| self.unread.join("; ")) {
            Some(cause) if self.whole.text.is_empty() => Err(invalid(cause)),
            caveat => Ok(Article { caveat, ..self.whole }),
        }
    }
}

/// Returns a function for [`Parts::push`] under which a heading holds on into the parts after its own.
pub(super) fn under_last_heading(last: &mut Option<String>) -> impl FnMut(Location) -> Location {
    |location| {
        *last = location.heading.clone().or(last.take());
        Location { heading: last.clone(), ..location }
    }
}
