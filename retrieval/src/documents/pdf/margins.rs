//! Takes line numbers, page numbers and running heads out of the pages' text.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::lines::Line;
use super::page::Page;

/// Running heads lie within this share of the page's height from its top or bottom. A bare number may lie further in.
const HEAD_MARGIN: f32 = 0.15;
const NUMBER_MARGIN: f32 = 0.22;
/// A running head is at least this many ems from the baseline of the text.
const MIN_HEAD_DROP: f32 = 1.7;
const MAX_HEAD_LINES: usize = 3;
const MAX_HEAD_BYTES: usize = 300;
/// A page with more columns of numbers than this holds a table.
const MAX_NUMBER_COLUMNS: usize = 8;
const PAGE_WORDS: [&str; 14] = [
    "page", "p", "pg", "seite", "s", "página", "pagina", "pág", "sida", "side", "strona", "стр", "עמוד",
    "صفحة",
];

pub(super) fn remove_line_numbers(pages: &mut [Page]) {
    let candidates = Vec::from_iter(pages.iter().map(|page| counting_columns(&page.runs)));
    // Prose on one page shows where the numbers are. They then go from pages of tables and references too.
    let place = |run: &Line| (run.right / 6.0).round() as i32;
    let mut places = HashSet::new();
    for (page, columns) in pages.iter().zip(&candidates) {
        for column in columns.iter().filter(|column| numbers_prose(&page.runs, column)) {
            places.extend(column.iter().map(|&at| place(&page.runs[at])));
        }
    }
    for (page, columns) in pages.iter_mut().zip(candidates) {
        let is_confirmed =
            |column: &Vec<usize>| column.iter().any(|&at| places.contains(&place(&page.runs[at])));
        let numbers = HashSet::<usize>::from_iter(columns.into_iter().filter(is_confirmed).flatten());
        let kept =
            std::mem::take(&mut page.runs).into_iter().enumerate().filter(|(at, _)| !numbers.contains(at));
        page.runs = kept.map(|(_, run)| run).collect();
    }
}

fn number(run: &Line) -> Option<i64> {
    run.text.parse::<u32>().ok().filter(|_| run.row.is_none()).map(i64::from)
}

/// Finds the numbers that count evenly down the page, in a strip that the text keeps out of.
fn counting_columns(runs: &[Line]) -> Vec<Vec<usize>> {
    let mut numbers = Vec::from_iter((0..runs.len()).filter(|&at| number(&runs[at]).is_some()));
    numbers.sort_by(|&a, &b| runs[a].left.total_cmp(&runs[b].left));
    let mut columns = Vec::new();
    for column in numbers.chunk_by_mut(|&a, &b| runs[a].overlaps(&runs[b])).filter(|column| column.len() > 1)
    {
        column.sort_by(|&a, &b| runs[b].baseline.total_cmp(&runs[a].baseline));
        let steps_by = |step: i64| {
            let is_step = |pair: &&[usize]| {
                let (above, below) = (&runs[pair[0]], &runs[pair[1]]);
                number(above).map(|it| it + step) == number(below)
                    && above.baseline - below.baseline > 0.8 * step as f32 * below.size
            };
            column.windows(2).filter(is_step).count() * 5 >= (column.len() - 1) * 4
        };
        if columns.len() < MAX_NUMBER_COLUMNS && [1, 5, 10].into_iter().any(steps_by) {
            let (top, bottom) = (&runs[column[0]], &runs[column[column.len() - 1]]);
            let heights = bottom.baseline - top.size..top.baseline + 2.5 * top.size;
            let intrudes =
                |run: &Line| number(run).is_none() && run.overlaps(bottom) && heights.contains(&run.baseline);
            if !runs.iter().any(intrudes) {
                columns.push(column.to_vec());
            }
        }
    }
    columns
}

/// Whether sentences run on from line to line beside the numbers, which they do not in a list or a table.
fn numbers_prose(runs: &[Line], column: &[usize]) -> bool {
    let (top, bottom) = (&runs[column[0]], &runs[column[column.len() - 1]]);
    let heights = bottom.baseline - top.size..top.baseline + top.size;
    let beside =
        Vec::from_iter(runs.iter().filter(|run| heights.contains(&run.baseline) && number(run).is_none()));
    let runs_on = |pair: &&[&Line]| {
        pair[0].text.len() >= 35
            && pair[0].baseline > pair[1].baseline
            && !pair[0].text.ends_with('.')
            && pair[1].starts_in_sentence()
    };
    let are_years = column.len() < 20 && number(top).is_some_and(|first| (1500..2100).contains(&first));
    let prose = beside.iter().filter(|run| run.is_prose()).count();
    column.len() > 2
        && !are_years
        && prose * 2 > beside.len()
        && beside.windows(2).filter(runs_on).count() * 6 >= beside.len()
}

/// What a run has in common with the same running head on other pages.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    /// The run's text, without its page number.
    text: String,
    /// The page number less the page's place in the file.
    offset: Option<i64>,
    is_top: bool,
}

/// Removes page numbers, and leaves each running head only on its first page, among the text that is set aside.
pub(super) fn remove_running_heads(pages: &mut [Page]) {
    let outer =
        Vec::from_iter(pages.iter().map(|page| [true, false].map(|is_top| outer_lines(page, is_top))));
    let mut seen_on = HashMap::<Key, BTreeSet<usize>>::new();
    for (index, (page, sides)) in pages.iter().zip(&outer).enumerate() {
        for &at in sides.iter().flatten().flatten() {
            for key in keys(page, at, index) {
                seen_on.entry(key).or_default().insert(index);
            }
        }
    }
    let page_count = pages.len();
    let min_pages = if page_count > 6 { 3 } else { 2 };
    for (index, (page, sides)) in pages.iter_mut().zip(outer).enumerate() {
        let recurring = |at: usize, is_outermost: bool| {
            let is_own_number = |key: &Key| key.offset == Some(0) && is_page_number(&key.text);
            // A common subheading is also at the top of some pages, but they are few and far apart.
            let is_regular = |key: &Key| {
                let seen = &seen_on[key];
                let is_dense = seen.range(index.saturating_sub(2)..=index + 2).count() > 1;
                seen.len() >= min_pages
                    && (key.offset.is_some() || is_dense && is_outermost || seen.len() * 3 >= page_count)
            };
            keys(page, at, index).into_iter().find(|key| is_regular(key) || is_own_number(key))
        };
        // For each run that is taken out, whether it is kept aside.
        let mut taken = HashMap::new();
        for (lines, inward) in sides.into_iter().zip([-1.0, 1.0]) {
            let mut heads = Vec::new();
            let mut has_text = false;
            for (depth, line) in lines.iter().enumerate() {
                let keys = Vec::from_iter(line.iter().map(|&at| recurring(at, depth == 0)));
                let is_numbered = keys.iter().flatten().any(|key| key.offset.is_some());
                let is_bare_number = matches!(&keys[..], [Some(key)] if is_page_number(&key.text));
                has_text |= !is_numbered && keys.iter().any(Option::is_none);
                // On a first page, a notice may stand below the number.
                if has_text && !is_bare_number {
                    heads.clear();
                    continue;
                }
                let is_new = |key: Key| !is_page_number(&key.text) && seen_on[&key].first() == Some(&index);
                heads.extend(line.iter().copied().zip(keys.into_iter().map(|key| key.is_none_or(is_new))));
                if stands_apart(&page.runs, line, inward) {
                    taken.extend(heads.drain(..));
                }
            }
        }
        let (_, middle) = page.bounds.centre();
        for (at, run) in std::mem::take(&mut page.runs).into_iter().enumerate() {
            match taken.get(&at) {
                None => page.runs.push(run),
                Some(true) if run.baseline > middle => page.heads.push(run.text),
                Some(true) => page.asides.push(run.text),
                Some(false) => {}
            }
        }
    }
}

/// Returns the runs of the lines in the top or bottom margin, from the edge of the page inwards.
fn outer_lines(page: &Page, is_top: bool) -> Vec<Vec<usize>> {
    let depth = |at: usize| {
        let baseline = page.runs[at].baseline;
        (if is_top { page.bounds.top - baseline } else { baseline - page.bounds.bottom })
            / page.bounds.height()
    };
    let mut runs = Vec::from_iter((0..page.runs.len()).filter(|&at| depth(at) < NUMBER_MARGIN));
    runs.sort_by(|&a, &b| depth(a).total_cmp(&depth(b)));
    let may_be_head = |&at: &usize| {
        let run = &page.runs[at];
        run.row.is_none()
            && run.text.len() <= MAX_HEAD_BYTES
            && (depth(at) < HEAD_MARGIN || number(run).is_some())
    };
    let lines = runs.chunk_by(|&a, &b| page.runs[a].is_level_with(&page.runs[b])).take(MAX_HEAD_LINES);
    lines.take_while(|line| line.len() <= 4 && line.iter().all(may_be_head)).map(<[usize]>::to_vec).collect()
}

/// Whether a gap parts this line from the text, and it is not the header of a table. `inward` is 1 if the text is above.
fn stands_apart(runs: &[Line], line: &[usize], inward: f32) -> bool {
    let first = &runs[line[0]];
    let within = |ems: f32| {
        let drop = move |run: &Line| inward * (run.baseline - first.baseline) / run.size.min(first.size);
        runs.iter().filter(move |run| !run.is_level_with(first) && (0.0..ems).contains(&drop(run)))
    };
    let is_in_table = line.len() > 1 && within(3.0).filter(|run| !run.is_prose()).count() >= line.len();
    within(MIN_HEAD_DROP).count() == 0 && !is_in_table
}

/// Returns the ways in which a run may recur: with one of its numbers counting the pages, or as it is.
fn keys(page: &Page, at: usize, index: usize) -> Vec<Key> {
    let run = &page.runs[at];
    let is_top = run.baseline > page.bounds.centre().1;
    let mut keys = Vec::new();
    let mut start = 0;
    for part in run.text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let end = start + part.len();
        if let Ok(number) = run.text[start..end].parse::<u16>() {
            let (before, after) = (run.text[..start].trim_end(), run.text[end..].trim_start());
            // `Table 2` and `Invoice 1002` may also count with the pages.
            let word = before.trim_end_matches('.').rsplit(' ').next().unwrap_or_default().to_lowercase();
            let is_set_off = !word.ends_with(char::is_alphanumeric) && !word.ends_with([':', '#']);
            if is_set_off && !after.starts_with(['.', ','])
                || PAGE_WORDS.contains(&&*word)
                || before.split(' ').count() > 3 && after.is_empty()
            {
                let offset = Some(i64::from(number) - index as i64 - 1);
                keys.push(Key { text: format!("{before} # {after}"), offset, is_top });
            }
        }
        start = end;
    }
    if run.text.len() < 6 && run.text.chars().all(|c| "ivx".contains(c)) {
        keys.push(Key { text: " # ".into(), offset: Some(0), is_top });
    }
    // A figure that is the same on two pages is still a figure.
    if run.text.contains(char::is_alphabetic) {
        keys.push(Key { text: run.text.clone(), offset: None, is_top });
    }
    keys
}

/// Whether a key's text says no more than `7`, `- 7 -` or `Page 7 of 9`.
fn is_page_number(text: &str) -> bool {
    let is_filler = |word: &str| word.chars().count() <= 3 || PAGE_WORDS.contains(&&*word.to_lowercase());
    let words = Vec::from_iter(text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()));
    text.contains(" # ") && words.len() <= 2 && words.into_iter().all(is_filler)
}
