//! Writes the pages as one text. A sentence reads on across a page break, and notes and figures are moved out of it.

use std::collections::HashSet;

use super::geometry::median;
use super::lines::Line;
use super::page::Page;
use super::prose::{self, SOFT_HYPHEN, Vocabulary, join_line};
use super::tables::is_figure;
use crate::document::PAGE_BREAK;
use crate::documents::Article;
use crate::documents::paragraph::{self, Paragraph};
use crate::location::{Location, Locations};
use crate::tables::{self, TableRows};

/// Small type within this share of the page's height from its bottom is a footer.
const FOOT_MARGIN: f32 = 0.12;
/// The rest of a sentence is looked for behind at most this many paragraphs of a figure or a table.
const MAX_FLOAT_PARAGRAPHS: usize = 200;

/// A page's lines, with its footnotes apart.
pub(super) struct Parts {
    pub body: Vec<Line>,
    notes: Vec<Line>,
}

#[derive(Default)]
struct Writer {
    text: String,
    tables: Vec<TableRows>,
    locations: Locations,
    /// The number of cells in the last row that was written.
    columns: usize,
}

impl Parts {
    pub fn of(lines: Vec<Line>, page: &Page) -> Self {
        let sizes =
            lines.iter().flat_map(|line| std::iter::repeat_n(line.size, line.text.len().div_ceil(20)));
        let body_size = median(sizes).unwrap_or(0.0);
        let foot = page.bounds.bottom + FOOT_MARGIN * page.bounds.height();
        let mut parts = Self { body: Vec::new(), notes: Vec::new() };
        let mut is_in_notes = false;
        let mut last: Option<(f32, f32)> = None;
        let marks = lines.iter().flat_map(|line| line.text.split(" [note ").skip(1));
        let marks: HashSet<String> =
            marks.filter_map(|rest| Some(rest.split_once(']')?.0.to_owned())).collect();
        for mut line in lines {
            let is_small = line.size < 0.93 * body_size;
            let is_low = line.baseline < page.bounds.centre().1;
            // Some programs set the mark of a note on its line.
            let opening = line.text.split_once(' ').map(|(mark, rest)| (mark.trim_end_matches('.'), rest));
            if let Some((mark, rest)) =
                opening.filter(|(mark, _)| is_small && is_low && marks.contains(*mark))
            {
                line.text = format!("[note {mark}] {rest}");
            }
            let is_marked =
                line.text.starts_with("[note ") || is_small && line.text.starts_with(['*', '∗', '†', '‡']);
            let drop = last.map_or(0.0, |(baseline, _)| (baseline - line.baseline) / line.size);
            let is_alike = last.is_some_and(|(_, size)| (size - line.size).abs() < 0.05 * size);
            let is_footer = is_small && line.baseline < foot && !(is_alike && (0.0..3.0).contains(&drop));
            is_in_notes = is_marked && is_low && (is_small || is_in_notes || drop > 2.0)
                || is_footer && line.row.is_none()
                || is_in_notes && is_alike && (0.0..2.0).contains(&drop);
            last = Some((line.baseline, line.size));
            if is_in_notes { &mut parts.notes } else { &mut parts.body }.push(line);
        }
        parts
    }
}

pub(super) fn write(pages: &[Page], parts: &[Parts]) -> Article {
    let vocabulary = Vocabulary::of(parts.iter().flat_map(|parts| parts.body.iter().chain(&parts.notes)));
    let mut bodies = Vec::from_iter(parts.iter().map(|parts| prose::paragraphs(&parts.body)));
    let mut writer = Writer::default();
    let mut is_open = false;
    for (index, page) in pages.iter().enumerate() {
        let body = std::mem::take(&mut bodies[index]);
        let rest = body.last().zip(bodies.get(index + 1)).and_then(|(last, next)| continuation(last, next));
        if let Some(at) = rest {
            bodies[index + 1][..=at].rotate_right(1);
        }
        if index > 0 && !is_open {
            writer.text.extend(['\n', PAGE_BREAK, '\n']);
        }
        let page_start = writer.text.len();
        writer.locations.set(page_start, Location { ocr: page.is_recognised, ..Location::default() });
        let mut body = &body[..];
        if is_open && let Some(lines) = body.split_off_first() {
            writer.read_on(lines, &vocabulary);
        }
        let notes = prose::paragraphs(&parts[index].notes);
        // What is set aside comes before a paragraph that the page leaves open, and so stays on its page.
        let open = rest.and_then(|_| body.split_off_last());
        let has_more =
            !notes.is_empty() || !page.heads.is_empty() || !page.asides.is_empty() || !body.is_empty();
        let open_sentence =
            (rest.is_some() && open.is_none() && has_more).then(|| writer.take_sentence(page_start));
        page.heads.iter().for_each(|head| writer.add_text(head));
        body.iter().chain(&notes).for_each(|lines| writer.add(lines, &vocabulary));
        page.asides.iter().for_each(|aside| writer.add_text(aside));
        if let Some(lines) = open {
            writer.add(lines, &vocabulary);
        }
        is_open = rest.is_some() && !matches!(open_sentence, Some(None));
        if let Some(Some(sentence)) = open_sentence {
            writer.add_text(&sentence);
        }
    }
    let Writer { text, tables, locations, .. } = writer;
    Article { text, tables: Some(tables), locations, ..Article::default() }
}

/// Finds the paragraph of the next page that goes on with `last`. A figure or a table may stand before it.
fn continuation(last: &[Line], next: &[&[Line]]) -> Option<usize> {
    let next = &next[..next.len().min(MAX_FLOAT_PARAGRAPHS)];
    let after_caption = || {
        let at = 1 + next.iter().position(|lines| prose::is_caption(&lines[0]))?;
        let is_rest = |line: &Line| line.is_prose() && line.text.starts_with(char::is_lowercase);
        let is_float = next[..at - 1]
            .iter()
            .all(|lines| lines.len() < 3 || lines[0].row.is_some() || lines[0].size < 0.9 * last[0].size);
        next.get(at)
            .filter(|lines| is_float && is_rest(&lines[0]) && prose::runs_on(last, &lines[0]))
            .map(|_| at)
    };
    after_caption().or(prose::runs_on(last, &next.first()?[0]).then_some(0))
}

/// A row of names below merged cells belongs to the header. A bold row with one cell is only a subheading.
fn mark_header(rows: &mut [Paragraph]) {
    let cells = |row: &Paragraph| Vec::from_iter(row.text.split('|').map(|cell| cell.trim().to_owned()));
    let has_merged = |row| cells(row).windows(2).any(|pair| pair[0] == pair[1] && !pair[0].is_empty());
    let has_figures = |row| cells(row).iter().any(|cell| is_figure(cell));
    let has_two_levels = matches!(&*rows, [groups, names, first, ..] if has_merged(groups) && !has_figures(names) && has_figures(first));
    for (at, paragraph) in rows.iter_mut().enumerate() {
        let is_alone = cells(paragraph).iter().filter(|cell| !cell.is_empty()).count() == 1;
        if let Some(row) = &mut paragraph.row {
            row.is_marked = row.is_marked && !(is_alone && at > 0) || has_two_levels && at < 2;
        }
    }
}

impl Writer {
    fn start_paragraph(&mut self) {
        if self.text.ends_with(SOFT_HYPHEN) {
            self.text.pop();
        }
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text += "\n\n";
        }
    }

    fn add_text(&mut self, text: &str) {
        self.start_paragraph();
        self.text += text;
    }

    fn add(&mut self, lines: &[Line], vocabulary: &Vocabulary) {
        if lines[0].row.is_some() {
            return self.add_table(lines);
        }
        let mut text = String::new();
        lines.iter().for_each(|line| join_line(&mut text, &line.text, vocabulary));
        self.add_text(&text);
    }

    fn add_table(&mut self, rows: &[Line]) {
        let mut paragraphs =
            Vec::from_iter(rows.iter().map(|line| Paragraph { text: line.text.clone(), row: line.row }));
        mark_header(&mut paragraphs);
        let (text, runs) = paragraph::join(&paragraphs, 0..paragraphs.len());
        // A table that goes on from the last page keeps its header.
        let columns = rows[0].text.split('|').count();
        let is_continued = |last: &&TableRows| {
            let between = &self.text[last.end..];
            columns == self.columns && between.trim_start().is_empty() && between.contains(PAGE_BREAK)
        };
        let has_header = runs.iter().any(|run| run.header.is_some());
        let carried = self
            .tables
            .last()
            .filter(is_continued)
            .filter(|_| !has_header)
            .and_then(|last| last.header.clone());
        self.columns = columns;
        self.add_text(&text);
        let offset = self.text.len() - text.len();
        for TableRows { start, end, header } in runs {
            let header = header.as_deref().or(carried.as_deref());
            tables::push(&mut self.tables, &self.text, offset + start..offset + end, header);
        }
    }

    /// Adds the rest of the open paragraph after a page break. A divided word stays whole on the earlier page.
    fn read_on(&mut self, lines: &[Line], vocabulary: &Vocabulary) {
        let end = self.text.len();
        let is_divided = self.text.ends_with(['-', '\u{2010}', SOFT_HYPHEN]);
        lines.iter().for_each(|line| join_line(&mut self.text, &line.text, vocabulary));
        let from = self.text.floor_char_boundary(end);
        let space = self.text[from..].find(' ').filter(|&at| is_divided || at == 0);
        self.text.insert(space.map_or(from, |at| from + at + 1), PAGE_BREAK);
    }

    /// Removes the unfinished sentence at the end, if it starts after `start`.
    fn take_sentence(&mut self, start: usize) -> Option<String> {
        let page_break = self.text.rfind(PAGE_BREAK).unwrap_or(0);
        let start = self.text.floor_char_boundary(start.max(page_break));
        let end = start + self.text[start..].rfind(". ")? + 1;
        Some(self.text.split_off(end).trim_start().to_owned())
    }
}
