//! Writes a chart as its titles and a table of the values that it stores.

use std::collections::BTreeMap;

use super::blocks::{self, Block, Cell, Row};
use super::drawing;
use super::markup::{Element, attribute, children_named, descendants_named, find, number, switch};
use super::sheets::numbers::NumberStyle;
use crate::xml;

/// Each series adds a column, so this bounds the table's size by that of the file.
const MAX_SERIES: usize = 255;

/// The text of each point, by its index.
type Points = BTreeMap<u32, String>;

/// Returns `None` if the chart has no stored values of a kind that is known here.
pub(super) fn read(root: Element) -> Option<Vec<Block>> {
    let is_1904 = switch(root, "date1904") == Some(true);
    let chart = find(root, "chart")?;
    let titles = descendants_named(chart, "title").filter_map(|title| find(title, "tx")).map(text);
    let mut blocks = Block::note("chart", vec![Block::plain(Vec::from_iter(titles).join("; "))]);
    // Neighbouring series share a table if they have the same categories.
    let mut tables: Vec<(Points, Vec<(String, Points)>)> = Vec::new();
    for series in descendants_named(chart, "ser") {
        let data =
            |names: [&str; 2]| names.iter().find_map(|it| find(series, it)).map(|it| points(it, is_1904));
        let categories = data(["cat", "xVal"]).unwrap_or_default();
        let mut columns = vec![(find(series, "tx").map(text).unwrap_or_default(), data(["val", "yVal"])?)];
        columns.extend(find(series, "bubbleSize").map(|sizes| ("Size".to_owned(), points(sizes, is_1904))));
        match tables.last_mut() {
            Some((last, all)) if *last == categories && all.len() < MAX_SERIES => all.extend(columns),
            _ => tables.push((categories, columns)),
        }
    }
    if tables.iter().flat_map(|(_, columns)| columns).all(|(_, values)| values.is_empty()) {
        return None;
    }
    blocks.extend(tables.into_iter().map(|(categories, columns)| table(&categories, columns)));
    Some(blocks)
}

fn table(categories: &Points, columns: Vec<(String, Points)>) -> Block {
    let cell = |text: String| Cell::Own(vec![Block::plain(text)]);
    let mut header = vec![cell(String::new())];
    // Each row has its cells so far, and the number of columns that they fill.
    let mut rows = BTreeMap::new();
    for (column, (name, values)) in columns.into_iter().enumerate() {
        header.push(cell(name));
        for (index, value) in values {
            let category = || (vec![cell(categories.get(&index).cloned().unwrap_or_default())], 0);
            let (cells, filled) = rows.entry(index).or_insert_with(category);
            cells.extend([Cell::Gap(column - *filled), cell(value)]);
            *filled = column + 1;
        }
    }
    let body = rows.into_values().map(|(cells, _)| Row { cells, is_header: false });
    Block::Table(std::iter::once(Row { cells: header, is_header: true }).chain(body).collect())
}

fn text(source: Element) -> String {
    match find(source, "rich") {
        Some(body) => blocks::joined(&drawing::text(body)),
        None => Vec::from_iter(descendants_named(source, "v").map(xml::text)).join(" "),
    }
}

fn points(data: Element, is_1904: bool) -> Points {
    let code = descendants_named(data, "formatCode").next().map(xml::text);
    let style = code.map(|code| NumberStyle::of_code(&code));
    let mut points = Points::new();
    // Categories may have several levels, of which the outermost is last.
    for point in descendants_named(data, "pt") {
        let Some(index) = number(point, "idx") else { continue };
        let stored = String::from_iter(children_named(point, "v").map(xml::text));
        let own_style = attribute(point, "formatCode").map(NumberStyle::of_code);
        let shown = match own_style.as_ref().or(style.as_ref()).zip(stored.parse().ok()) {
            Some((style, value)) => style.show(value, is_1904),
            None => stored,
        };
        let text = points.entry(index).or_default();
        *text = if text.is_empty() { shown } else { format!("{shown} {text}") };
    }
    points
}
