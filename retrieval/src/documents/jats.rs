//! Reads a journal article in JATS, the XML of PubMed Central, by rewriting it as HTML.

use roxmltree::Node;

use super::html::{self, Styles, escape};
use super::{Article, ReadError, invalid};
use crate::{dates, xml};

/// These have the same name and meaning in HTML.
const SHARED: [&str; 9] = ["p", "sub", "sup", "table", "thead", "tbody", "tr", "td", "th"];
#[rustfmt::skip]
const BLOCKS: [&str; 13] = [
    "abstract", "ack", "boxed-text", "caption", "def-item", "disp-formula", "disp-quote", "fig", "fn", "ref", "sec",
    "statement", "table-wrap",
];
const CITATIONS: [&str; 4] = ["element-citation", "mixed-citation", "name", "person-group"];

pub(super) fn parse(source: &str) -> Result<Article, ReadError> {
    let tree = xml::parse(source).map_err(invalid)?;
    let root = tree.root_element();
    let mut page = String::new();
    for path in ["front/article-meta/abstract", "body", "floats-group", "back"] {
        xml::find_all(root, path).into_iter().for_each(|part| write(part, &mut page));
    }
    let authors = xml::find_all(root, "front/article-meta/contrib-group/contrib/name");
    let authors = authors
        .into_iter()
        .map(|name| ["given-names", "surname"].map(|part| xml::text_at(name, part)).join(" "));
    let keywords = xml::find_all(root, "front/article-meta/kwd-group/kwd").into_iter().map(xml::text);
    let published = xml::find_all(root, "front/article-meta/pub-date").into_iter().filter_map(date);
    Ok(Article {
        title: Some(xml::text_at(root, "front/article-meta/title-group/article-title")),
        published: published.max_by_key(String::len),
        keywords: Vec::from_iter(authors.chain(keywords)).join("\n"),
        ..html::whole_text(&page, &Styles::default())?
    })
}

fn date(element: Node) -> Option<String> {
    let parts = ["year", "month", "day"].map(|part| xml::text_at(element, part));
    let parts = parts.iter().take_while(|part| !part.is_empty()).map(|part| format!("{part:0>2}"));
    dates::parse(&Vec::from_iter(parts).join("-"))
}

fn write(node: Node, page: &mut String) {
    let name = node.tag_name().name();
    let parent = node.parent_element().map_or("", |parent| parent.tag_name().name());
    let is_math = |node: &Node| node.tag_name().namespace().is_some_and(|space| space.ends_with("MathML"));
    let tag = match name {
        _ if node.is_text() => return page.push_str(&escape(node.text().unwrap_or_default())),
        "object-id" | "alt-text" | "graphic" => return,
        "tex-math" if node.parent().is_some_and(|forms| forms.children().any(|form| is_math(&form))) => {
            return;
        }
        "xref" if matches!(node.attribute("ref-type"), Some("fn" | "table-fn")) => {
            return page.push_str(&format!(" [note {}]", escape(xml::text(node).trim())));
        }
        "label" if parent == "fn" => {
            return page.push_str(&format!("[note {}] ", escape(xml::text(node).trim())));
        }
        "p" if parent == "fn" => "span",
        "title" if parent != "caption" => "h4",
        "title" => "p",
        "list" if node.attribute("list-type") == Some("order") => "ol",
        "list-item" => "li",
        "bold" => "b",
        "strike" => "s",
        "break" => "br",
        _ if SHARED.contains(&name) || is_math(&node) => name,
        _ if BLOCKS.contains(&name) => "div",
        _ => "span",
    };
    let spans =
        ["rowspan", "colspan"].map(|span| (span, node.attribute(span).and_then(|it| it.parse::<u16>().ok())));
    let spans =
        String::from_iter(spans.iter().filter_map(|(span, count)| Some(format!(" {span}={}", (*count)?))));
    // A citation's fields and a label have no spaces of their own around them.
    let follows_field =
        CITATIONS.contains(&parent) && node.prev_sibling().is_some_and(|before| before.is_element());
    *page += &format!("{}<{tag}{spans}>", if follows_field { " " } else { "" });
    node.children()
        .filter(|child| child.is_element() || child.is_text())
        .for_each(|child| write(child, page));
    *page += &format!("</{tag}>{}", if name == "label" { " " } else { "" });
}

#[cfg(test)]
mod tests {
    use crate::documents::tests::{location_of, read};

    #[test]
    fn an_article_gives_its_abstract_sections_and_tables() {
        let xml = "<!DOCTYPE article PUBLIC '-//NLM//DTD JATS//EN' 'a.dtd'><article><front><article-meta><title-group>\
            <article-title>Tides</article-title></title-group><pub-date><month>5</month><year>2021</year></pub-date>\
            <abstract><p>They rose.</p></abstract></article-meta></front><body><sec><title>Results</title>\
            <p>It held 10<sup>6</sup> <italic>fish</italic>.</p><table><tr><td rowspan='2'>Holm</td><td>4</td></tr>\
            <tr><td>5</td></tr></table></sec></body></article>";
        let document = read("a.xml", xml).unwrap();
        assert_eq!(document.text, "They rose.\n\nResults\n\nIt held 10^6 fish.\n\nHolm | 4\n\nHolm | 5");
        assert_eq!(location_of(&document, "fish"), "under “Results”");
        assert_eq!((&*document.title, document.published.as_deref()), ("Tides", Some("2021-05")));
    }
}
