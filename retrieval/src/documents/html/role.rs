//! Infers what an element is for from its tag, role and class.

use dom_query::{NodeRef, Selection};

use super::blocks::is_among;

const ASIDE_TAGS: &str = "nav aside footer figcaption dialog form";
const ASIDE_WORDS: &str = "advert advertisement breadcrumb breadcrumbs byline caption complementary consent \
    contentinfo cookie dialog footer login modal nav navigation newsletter popup promo related share sharing \
    sidebar subscribe";
const COMMENT_WORDS: &str = "comment comments commentlist";
/// Classes with these prefixes are ignored, since blogs list a post's topics and its state among its classes.
const IGNORED_PREFIXES: [&str; 6] = ["tag-", "category-", "has-", "no-", "comments-open", "comments-closed"];
/// An element that holds one of these is never clutter, since pages give the article classes such as `with-sidebar`.
const ARTICLE_MARKS: &str = "h1, main, [itemprop=articleBody]";

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Role {
    #[default]
    Unknown,
    Aside,
    Comments,
}

impl Role {
    pub fn of(element: &NodeRef) -> Self {
        let tag = element.node_name().unwrap_or_default();
        // A section of a manual has its heading for an id, which may well be "comments".
        let is_chapter = &*tag == "section" || is_heading(element) || is_named_after_heading(element);
        let attributes = ["class", "role", "id"].into_iter().take(if is_chapter { 2 } else { 3 });
        let names: Vec<String> =
            attributes.filter_map(|name| Some(element.attr(name)?.to_string())).collect();
        let words = words(&names);
        let has = |listed: &str| words.iter().any(|word| is_among(listed, word));
        let role = match &*tag {
            "html" | "body" | "main" | "pre" => return Self::Unknown,
            _ if has(COMMENT_WORDS) => Self::Comments,
            tag if is_among(ASIDE_TAGS, tag) || has(ASIDE_WORDS) => Self::Aside,
            _ => return Self::Unknown,
        };
        if Selection::from(*element).select_single(ARTICLE_MARKS).exists() { Self::Unknown } else { role }
    }
}

fn is_heading(element: &NodeRef) -> bool {
    element.node_name().is_some_and(|tag| tag.len() == 2 && tag.starts_with('h'))
}

/// Whether the id repeats the element's heading. A comment box often does that too, but is not classed as a section.
fn is_named_after_heading(element: &NodeRef) -> bool {
    let words_of = |text: &str| words(&[text.to_owned()]).concat();
    let id = element.attr("id");
    let heading = element.first_element_child().filter(is_heading);
    id.zip(heading).is_some_and(|(id, heading)| {
        words_of(&heading.text()) == words_of(&id) && (id.contains('-') || element.has_class("section"))
    })
}

/// Splits class names into words, so `shareBar post-footer` gives four.
fn words(names: &[String]) -> Vec<String> {
    let names = names.iter().flat_map(|names| names.split_whitespace());
    let names = names.filter(|name| !IGNORED_PREFIXES.iter().any(|start| name.starts_with(start)));
    let mut spaced = String::new();
    for character in names.flat_map(|name| name.chars().chain([' '])) {
        if character.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(character);
    }
    spaced.split(|c: char| !c.is_alphabetic()).map(str::to_lowercase).collect()
}
