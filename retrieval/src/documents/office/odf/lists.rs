//! Works out the numbers of an OpenDocument file's lists and headings.

use std::collections::HashMap;

use super::styles;
use crate::documents::office::counters::{self, Counters, LEVELS, MAX_LABEL_CHARACTERS};
use crate::documents::office::markup::{Element, attribute, children, is_true, name, number};
use crate::documents::office::symbols::{self, Font};

/// The style of the headings has this name here, which no list style can have.
const OUTLINE: &str = "";

#[derive(Clone, Copy)]
pub(super) struct List<'a> {
    style: &'a str,
    /// The lists that continue each other share their counters.
    counters: usize,
    level: usize,
}

pub(super) struct Lists<'a> {
    styles: HashMap<&'a str, [Option<Element<'a>>; LEVELS]>,
    /// Those of the headings are first.
    counters: Vec<Counters>,
    counters_by_id: HashMap<&'a str, usize>,
    last_counters_by_style: HashMap<&'a str, usize>,
}

impl<'a> Lists<'a> {
    pub fn new(common: Element<'a>, content: Element<'a>) -> Self {
        let mut styles = HashMap::new();
        for style in styles::definitions(common, content) {
            let mut levels = [None; LEVELS];
            for level in children(style) {
                levels[level_index(level, "level")] = Some(level);
            }
            if name(style) == "outline-style" {
                styles.insert(OUTLINE, levels);
            }
            if let ("outline-style" | "list-style", Some(name)) = (name(style), attribute(style, "name")) {
                styles.insert(name, levels);
            }
        }
        let counters = vec![Counters::default()];
        Self { styles, counters, counters_by_id: HashMap::new(), last_counters_by_style: HashMap::new() }
    }

    /// A list without a style of its own has that of the list around it, or else of its paragraphs.
    pub fn open(
        &mut self,
        list: Element<'a>,
        outer: Option<List<'a>>,
        of_paragraphs: Option<&'a str>,
    ) -> List<'a> {
        let style =
            attribute(list, "style-name").or(outer.map(|it| it.style)).or(of_paragraphs).unwrap_or(" ");
        if let Some(outer) = outer {
            return List { style, counters: outer.counters, level: (outer.level + 1).min(LEVELS - 1) };
        }
        let named = attribute(list, "continue-list").and_then(|id| self.counters_by_id.get(id));
        let last = self.last_counters_by_style.get(style).filter(|_| is_true(list, "continue-numbering"));
        let counters = named.or(last).copied().unwrap_or_else(|| {
            self.counters.push(Counters::default());
            self.counters.len() - 1
        });
        self.counters_by_id.extend(attribute(list, "id").map(|id| (id, counters)));
        self.last_counters_by_style.insert(style, counters);
        List { style, counters, level: 0 }
    }

    pub fn next_heading(&mut self, heading: Element) -> String {
        if is_true(heading, "is-list-header") {
            return String::new();
        }
        self.next(List { style: OUTLINE, counters: 0, level: level_index(heading, "outline-level") }, heading)
    }

    /// Counts an item and returns its label.
    pub fn next(&mut self, list: List, item: Element) -> String {
        let Some(levels) = self.styles.get(list.style) else { return String::new() };
        let Some(level) = levels[list.level] else { return String::new() };
        let start = |at: usize| levels[at].and_then(|it| number(it, "start-value")).unwrap_or(1);
        let counters = &mut self.counters[list.counters];
        counters.advance(list.level, start(list.level));
        counters.0[list.level] = number(item, "start-value").or(counters.0[list.level]);
        let text = |name| {
            String::from_iter(attribute(level, name).unwrap_or_default().chars().take(MAX_LABEL_CHARACTERS))
        };
        if name(level) == "list-level-style-bullet" {
            let font =
                children(level).find_map(|it| attribute(it, "font-name").or(attribute(it, "font-family")));
            return symbols::telling_bullet(&text("bullet-char"), font.map(Font::named).unwrap_or_default());
        }
        let first_shown = (list.level + 1).saturating_sub(number(level, "display-levels").unwrap_or(1));
        let mut numbers = Vec::new();
        for (at, definition) in levels.iter().enumerate().take(list.level + 1) {
            let style = definition.and_then(|it| attribute(it, "num-format")).unwrap_or_default();
            let number = counters::written(*counters.0[at].get_or_insert(start(at)), style);
            if at >= first_shown && !number.is_empty() {
                numbers.push(number);
            }
        }
        format!("{}{}{}", text("num-prefix"), numbers.join("."), text("num-suffix"))
    }
}

fn level_index(element: Element, name: &str) -> usize {
    number(element, name).unwrap_or(1).clamp(1, LEVELS) - 1
}
