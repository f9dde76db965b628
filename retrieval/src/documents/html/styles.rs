//! Finds whether CSS hides, strikes, raises or lowers an element.
//!
//! Only an element's own `style` and rules such as `.old`, `span.old` and `#old` count. Editors export their text's
//! formatting in this way.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use dom_query::NodeRef;
use regex::Regex;

use crate::secrets::pattern;

static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?s)/\*.*?\*/|<!--|-->"));
static SIMPLE_SELECTOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z0-9]*[.#][A-Za-z0-9_-]+$"));
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.#][A-Za-z0-9_-]+"));

/// They are in order of strength.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Look {
    Lowered,
    Raised,
    Struck,
    /// It cannot be seen, but keeps its place in a list or a table.
    Invisible,
    Absent,
}

#[derive(Clone, Default)]
pub(in crate::documents) struct Styles {
    by_selector: HashMap<String, Look>,
    /// The classes and ids that some rule displays. It may override one that hides, as `.tab.open` overrides `.tab`.
    displayed: HashSet<String>,
}

impl Styles {
    pub fn add_sheet(&mut self, css: &str) {
        let css = COMMENT.replace_all(css, "");
        let mut depth = 0_usize;
        let mut selectors = "";
        for piece in css.split_inclusive(['{', '}']) {
            if let Some(opening) = piece.strip_suffix('{') {
                selectors = opening.rsplit(';').next().unwrap_or_default();
                depth += 1;
                continue;
            }
            // A rule within `@media` holds only for some readers.
            if let Some(look) = look_of(piece).filter(|_| depth == 1) {
                let simple = selectors.split(',').map(str::trim).filter(|it| SIMPLE_SELECTOR.is_match(it));
                self.by_selector.extend(simple.map(|selector| (selector.to_owned(), look)));
            } else if displays(piece) {
                self.displayed.extend(NAME.find_iter(selectors).map(|name| name.as_str().to_owned()));
            }
            selectors = "";
            depth = depth.saturating_sub(1);
        }
    }

    pub(super) fn look(&self, element: &NodeRef) -> Option<Look> {
        let style = element.attr("style").unwrap_or_default();
        let own = look_of(&style);
        if self.by_selector.is_empty() {
            return own;
        }
        let tag = element.node_name()?;
        let classes = element.class().unwrap_or_default();
        let mut names = Vec::from_iter(classes.split_whitespace().map(|class| format!(".{class}")));
        names.extend(element.id_attr().map(|id| format!("#{id}")));
        let is_displayed = displays(&style) || names.iter().any(|name| self.displayed.contains(name));
        let selectors = names.iter().flat_map(|name| [name.clone(), format!("{tag}{name}")]);
        let looks = selectors.filter_map(|selector| self.by_selector.get(&selector).copied());
        looks.filter(|look| *look < Look::Invisible || !is_displayed).chain(own).max()
    }
}

fn declarations(block: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = block.split([';', '}']).filter_map(|declaration| declaration.split_once(':'));
    pairs.map(|(name, value)| {
        let value = value.split('!').next().unwrap_or_default();
        (name.trim().to_ascii_lowercase(), value.trim().to_ascii_lowercase())
    })
}

fn look_of(block: &str) -> Option<Look> {
    let looks = declarations(block).filter_map(|(name, value)| match (&*name, &*value) {
        ("display", "none") => Some(Look::Absent),
        ("visibility", "hidden" | "collapse") => Some(Look::Invisible),
        ("text-decoration" | "text-decoration-line", lines) if lines.contains("line-through") => {
            Some(Look::Struck)
        }
        ("vertical-align", "super") => Some(Look::Raised),
        ("vertical-align", "sub") => Some(Look::Lowered),
        _ => None,
    });
    looks.max()
}

fn displays(block: &str) -> bool {
    declarations(block).any(|(name, value)| {
        name == "display" && value != "none" || name == "visibility" && value == "visible"
    })
}
