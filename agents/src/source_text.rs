//! How a source and its quotes are written in a prompt.

use corrobora_retrieval::{Document, address};
use corrobora_runtime::tokens::TokenRates;

use crate::profile::Profile;
use crate::room::Room;
use crate::text::one_line;

/// What a model is told of a source, besides its quotes.
pub(crate) struct SourceName<'a> {
    pub title: &'a str,
    pub url: &'a str,
    pub published: Option<&'a str>,
}

impl<'a> SourceName<'a> {
    pub fn of(document: &'a Document) -> Self {
        Self { title: &document.title, url: &document.url, published: document.published.as_deref() }
    }

    #[cfg(test)]
    pub fn undated(url: &'a str, title: &'a str) -> Self {
        Self { title, url, published: None }
    }

    /// Returns the title and the date. A large model also gets the site, by which it can judge a source's authority.
    pub fn shown(&self, room: Room) -> String {
        let mut parts = vec![short_title(self.title, room)];
        parts.extend(address::host(self.url).filter(|_| room.profile == Profile::Large));
        parts.extend(
            self.published.map(|date| format!("dated {}", room.of(DATE_TOKENS).clip(&one_line(date)))),
        );
        parts.join(", ")
    }

    /// Returns the label that starts a source's line, in a trace or in a graph.
    pub fn label(&self, id: &str, room: Room) -> String {
        format!("{id} ({}):", self.shown(room))
    }
}

/// This holds an ISO date with a time.
const DATE_TOKENS: usize = 25;

pub(crate) fn short_title(title: &str, room: Room) -> String {
    room.of(room.profile.limits().title_tokens).clip(&one_line(title)).to_owned()
}

/// Returns a short title for text that is written before its model is known.
pub(crate) fn plain_title(title: &str) -> String {
    short_title(title, Room { tokens: 0, rates: TokenRates::default(), profile: Profile::Small })
}

pub(crate) fn table_header(header: &str) -> String {
    format!("[table columns: {}]", one_line(header))
}

/// Joins the quotes of one source, each with its table's header if it is a row. A header is not repeated for the next row.
pub(crate) fn join_quotes<'a>(
    profile: Profile,
    quotes: impl IntoIterator<Item = (Option<&'a str>, &'a str)>,
) -> String {
    let mut parts = Vec::new();
    let mut last_header = None;
    for (header, quote) in quotes {
        if header.is_some() && header != last_header {
            last_header = header;
            parts.extend(header.map(table_header));
        }
        // Quotes are seldom neighbours in their source, so a large model is shown where each one ends.
        parts.push(if profile == Profile::Large {
            format!("\"{}\"", one_line(quote))
        } else {
            one_line(quote)
        });
    }
    parts.join(" ")
}
