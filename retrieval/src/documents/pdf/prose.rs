//! Joins lines into paragraphs, and removes the hyphens that only divide a word at the end of a line.

use std::collections::HashSet;

use super::geometry::median;
use super::lines::Line;
use crate::words::is_unspaced_script;

pub(super) const SOFT_HYPHEN: char = '\u{AD}';

/// The document's undivided words, which show whether a hyphen belongs to a word or to the line.
pub(super) struct Vocabulary(HashSet<String>);

impl Vocabulary {
    pub fn of<'a>(lines: impl Iterator<Item = &'a Line>) -> Self {
        let mut known = HashSet::new();
        let mut is_divided = false;
        for line in lines {
            let words =
                line.text.split(|c: char| !c.is_alphanumeric() && c != '-').filter(|word| !word.is_empty());
            known.extend(words.skip(usize::from(is_divided)).map(str::to_lowercase));
            is_divided = line.text.trim_end().ends_with('-');
        }
        Self(known)
    }

    fn keeps_hyphen(&self, before: &str, after: &str) -> bool {
        let start = before.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let end = after.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
        let has = |word: &str| self.0.contains(&word.to_lowercase());
        let is_word = |part: &str| part.len() > 3 && has(part);
        // Without its hyphen, `10-20` would be another number.
        start.ends_with(char::is_numeric)
            || end.starts_with(char::is_numeric)
            || !has(&format!("{start}{end}"))
                && (has(&format!("{start}-{end}"))
                    || !(start.ends_with(char::is_alphabetic) && end.starts_with(char::is_lowercase))
                    || (is_word(start) || start.len() > 5 && start.ends_with("ly")) && is_word(end))
    }
}

/// Adds the next line of a paragraph.
pub(super) fn join_line(text: &mut String, line: &str, vocabulary: &Vocabulary) {
    match text.strip_suffix(['-', '\u{2010}']) {
        _ if text.is_empty() => {}
        _ if text.ends_with(SOFT_HYPHEN) => drop(text.pop()),
        Some(before) if before.ends_with(char::is_alphanumeric) => {
            if !vocabulary.keeps_hyphen(before, line) {
                text.pop();
            }
        }
        _ if text.ends_with(is_unspaced_script) && line.starts_with(is_unspaced_script) => {}
        _ => text.push(' '),
    }
    *text += &line.replace(SOFT_HYPHEN, "");
    text.extend(line.ends_with(SOFT_HYPHEN).then_some(SOFT_HYPHEN));
}

/// Splits lines into paragraphs. The rows of a table count as one.
pub(super) fn paragraphs(lines: &[Line]) -> Vec<&[Line]> {
    let drops = lines.windows(2).map(|pair| (pair[0].baseline - pair[1].baseline) / pair[1].size);
    let leading = median(drops.filter(|drop| (0.8..2.6).contains(drop))).unwrap_or(1.2);
    let belong_together = |last: &Line, line: &Line| match (last.row, line.row) {
        (None, None) => !starts_paragraph(last, line, leading),
        (last, row) => last.map(|row| row.table) == row.map(|row| row.table),
    };
    lines.chunk_by(belong_together).collect()
}

fn ends_sentence(line: &Line) -> bool {
    let before_note = line.text.strip_suffix(']').and_then(|text| text.rsplit_once(" [note "));
    let text = before_note.map_or(&*line.text, |(before, _)| before).trim_end_matches(['"', '”', '’']);
    text.ends_with(['.', '?', '!', ':', '。', '？', '！', '؟'])
}

/// Whether a paragraph that ends a column or a page goes on with `next`, at the top of another.
pub(super) fn runs_on(paragraph: &[Line], next: &Line) -> bool {
    let last = &paragraph[paragraph.len() - 1];
    let is_alike = last.row.or(next.row).is_none() && (last.size - next.size).abs() <= 0.12 * next.size;
    // Before a name or a figure, only a full line shows that the sentence is not over.
    let width = |line: &Line| line.right - line.left;
    let is_full =
        last.text.len() >= 35 && paragraph.iter().chain([next]).all(|it| width(last) > 0.85 * width(it));
    let is_plain = last.is_bold == next.is_bold && !starts_item(next) && !is_caption(next);
    is_alike && !ends_sentence(last) && (next.text.starts_with(char::is_lowercase) || is_full && is_plain)
}

pub(super) fn is_caption(line: &Line) -> bool {
    let mut words = line.text.split(' ');
    words.next().is_some_and(|word| ["Figure", "Fig.", "Table", "FIGURE", "TABLE"].contains(&word))
        && words.next().is_some_and(|number| number.ends_with([':', '.']))
}

/// Whether a line is like `Report date: 9 March`.
fn has_label(line: &Line) -> bool {
    let label = line.text.split_once(": ").map(|(label, _)| label);
    label.is_some_and(|label| {
        label.starts_with(char::is_uppercase) && label.split(' ').count() <= 3 && !label.contains(['.', ','])
    })
}

fn starts_item(line: &Line) -> bool {
    line.text.starts_with(['•', '◦', '▪', '●', '☐', '☑']) || line.text.starts_with("[note ")
}

/// `leading` is the median distance from one baseline to the next, in ems.
fn starts_paragraph(last: &Line, line: &Line, leading: f32) -> bool {
    let em = line.size;
    let drop = (last.baseline - line.baseline) / em;
    let continues = !ends_sentence(last) && line.text.starts_with(char::is_lowercase);
    if (last.size - em).abs() > 0.12 * em {
        return !(continues && last.text.ends_with('-') && (0.0..leading * 1.3).contains(&drop));
    }
    // A line above the last one is the top of the next column.
    if drop < 0.0 {
        return !(continues
            || last.right < line.left && line.is_prose() && runs_on(std::slice::from_ref(last), line));
    }
    let is_indented = line.left > last.left + 0.7 * em;
    let is_short = last.right < line.right - 2.0 * em;
    let is_heading = last.is_bold && !line.is_bold && is_short && !continues;
    drop > leading * 1.3
        || ends_sentence(last) && (is_indented || is_short)
        || is_heading
        || starts_item(line)
        || has_label(last) && has_label(line)
}
