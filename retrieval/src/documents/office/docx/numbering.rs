//! Works out the numbers that Word draws before the items of lists and before headings.

use std::collections::HashMap;

use super::styles::{self, Styles};
use crate::documents::office::counters::{self, Counters, LEVELS, MAX_LABEL_CHARACTERS};
use crate::documents::office::markup::{
    Element, attribute, children_named, descendants_named, number, number_at, switch, value,
};
use crate::documents::office::symbols::{self, Font};

#[derive(Clone, Copy)]
struct Level<'a> {
    start: u32,
    style: &'a str,
    /// A pattern such as `%1.%2`.
    label: &'a str,
    font: Font,
    paragraph_style: Option<&'a str>,
    /// Whether the numbers of the levels above are written in digits, whatever their style.
    is_legal: bool,
    /// Only an item of a level below this number restarts it.
    restarted_below: usize,
}

type Levels<'a> = [Option<Level<'a>>; LEVELS];

struct List<'a> {
    /// The lists of one definition count on from each other.
    definition: &'a str,
    levels: Levels<'a>,
    /// The number at which each level starts again when this list first uses it.
    restarts: [Option<u32>; LEVELS],
}

pub(super) struct Numbering<'a> {
    lists: HashMap<&'a str, List<'a>>,
    counters: HashMap<&'a str, Counters>,
}

impl<'a> Numbering<'a> {
    pub fn new(root: Element<'a>, styles: &Styles<'a>) -> Self {
        let mut definitions = HashMap::new();
        for definition in children_named(root, "abstractNum") {
            let mut levels = Levels::default();
            set_levels(&mut levels, definition);
            let linked_list = styles.get(value(definition, "numStyleLink")).list;
            definitions
                .insert(attribute(definition, "abstractNumId").unwrap_or_default(), (levels, linked_list));
        }
        let id = |list| attribute(list, "numId").unwrap_or_default();
        let definition_of = |list| value(list, "abstractNumId").unwrap_or_default();
        let definition_ids: HashMap<_, _> =
            children_named(root, "num").map(|it| (id(it), definition_of(it))).collect();
        let mut lists = HashMap::new();
        for list in children_named(root, "num") {
            let linked =
                definitions.get(definition_of(list)).and_then(|(_, linked)| definition_ids.get((*linked)?));
            let definition = linked.copied().unwrap_or(definition_of(list));
            let Some(&(mut levels, _)) = definitions.get(definition) else { continue };
            let mut restarts = [None; LEVELS];
            for change in children_named(list, "lvlOverride") {
                set_levels(&mut levels, change);
                let at = level_index(change);
                restarts[at] = number_at(change, "startOverride");
                if let Some((level, start)) = levels[at].as_mut().zip(restarts[at]) {
                    level.start = start;
                }
            }
            lists.insert(id(list), List { definition, levels, restarts });
        }
        Self { lists, counters: HashMap::new() }
    }

    /// Counts an item and returns its label. Without a level, the item is on the one that names its style.
    pub fn next(
        &mut self,
        list: &str,
        level: Option<usize>,
        paragraph_style: Option<&str>,
    ) -> Option<String> {
        let List { definition, levels, restarts } = self.lists.get_mut(list)?;
        let names_style = |it: &Option<Level>| it.is_some_and(|it| it.paragraph_style == paragraph_style);
        let at = level.or_else(|| paragraph_style.and(levels.iter().position(names_style))).unwrap_or(0);
        let level = (*levels.get(at)?)?;
        let counters = self.counters.entry(*definition).or_default();
        if restarts[at].take().is_some() {
            counters.0[at] = None;
        }
        let before = *counters;
        counters.advance(at, level.start);
        for (other, definition) in levels.iter().enumerate() {
            let Some(definition) = definition else { continue };
            if other < at {
                counters.0[other].get_or_insert(definition.start);
            } else if other > at && at >= definition.restarted_below {
                counters.0[other] = before.0[other];
            }
        }
        let mut label = String::from_iter(level.label.chars().take(MAX_LABEL_CHARACTERS));
        if level.style == "bullet" {
            return Some(symbols::telling_bullet(&label, level.font));
        }
        for (other, definition) in levels.iter().enumerate().take(9) {
            let number = definition.map(|definition| {
                let is_digits = level.is_legal && definition.style != "decimalZero";
                let style = if is_digits { "decimal" } else { definition.style };
                counters::written(counters.0[other].unwrap_or(definition.start), style)
            });
            label = label.replace(&format!("%{}", other + 1), &number.unwrap_or_default());
        }
        Some(label)
    }
}

fn level_index(element: Element) -> usize {
    number(element, "ilvl").unwrap_or(0).min(LEVELS - 1)
}

fn set_levels<'a>(levels: &mut Levels<'a>, parent: Element<'a>) {
    for level in children_named(parent, "lvl") {
        let style = descendants_named(level, "numFmt").last().and_then(|it| attribute(it, "val"));
        levels[level_index(level)] = Some(Level {
            start: number_at(level, "start").unwrap_or(1),
            style: style.unwrap_or("decimal"),
            label: value(level, "lvlText").unwrap_or_default(),
            font: styles::format(level).font.unwrap_or_default(),
            paragraph_style: value(level, "pStyle"),
            is_legal: switch(level, "isLgl") == Some(true),
            restarted_below: number_at(level, "lvlRestart").unwrap_or(LEVELS),
        });
    }
}
