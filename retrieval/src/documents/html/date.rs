//! Finds the date of publication that a page declares in its metadata.

use dom_query::Document as Dom;
use serde_json::Value;

use crate::dates;

/// The names of `<meta>` tags, best first. Journals use those of Google Scholar, PRISM and Dublin Core.
#[rustfmt::skip]
const META_NAMES: [&str; 15] = [
    "article:published_time", "og:published_time", "citation_publication_date", "citation_date", "citation_online_date",
    "prism.publicationdate", "dcterms.issued", "dc.date.issued", "datepublished", "parsely-pub-date", "pubdate",
    "publish_date", "dc.date", "dcterms.date", "date",
];

pub(super) fn declared(page: &Dom) -> Option<String> {
    let scripts = page.select("script[type='application/ld+json']");
    let mut linked_data =
        scripts.nodes().iter().filter_map(|script| serde_json::from_str(&script.text()).ok());
    linked_data.find_map(|data: Value| in_linked_data(&data)).or_else(|| in_meta_tags(page))
}

/// Looks only at what the page itself is, since the works that it cites or reviews have dates too.
fn in_linked_data(data: &Value) -> Option<String> {
    let things = data.get("@graph").unwrap_or(data);
    if let Some(things) = things.as_array() {
        return things.iter().find_map(in_linked_data);
    }
    let kind = things["@type"].to_string();
    let is_page = ["Article", "Posting", "Page", "Report"].iter().any(|name| kind.contains(name));
    things["datePublished"].as_str().filter(|_| is_page).and_then(dates::parse)
}

fn in_meta_tags(page: &Dom) -> Option<String> {
    let tags = page.select("head meta[content]");
    let dated = tags.nodes().iter().filter_map(|tag| {
        let name = ["name", "property", "itemprop"].into_iter().find_map(|attribute| tag.attr(attribute))?;
        let rank = META_NAMES.iter().position(|known| name.eq_ignore_ascii_case(known))?;
        Some((rank, dates::parse(&tag.attr("content")?)?))
    });
    dated.min_by_key(|(rank, _)| *rank).map(|(_, date)| date)
}
