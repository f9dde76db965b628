//! Joins lines into paragraphs, and removes the hyphens that only divide a word at the end of a line.

use std::collections::HashSet;

use super::lines::{Line, median};
use crate::words::{is_unspaced_script, one_line};

const LIGATURES: [&str; 7] = ["ff", "fi", "fl", "ffi", "ffl", "st", "st"];
const SOFT_HYPHEN: char = '\u{AD}';

/// Expands ligatures so that a search finds their letters, and removes control characters.
pub(super) fn clean_text(text: &str) -> String {
    let mut cleaned = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\u{FB00}'..='\u{FB06}' => cleaned += LIGATURES[character as usize - 0xFB00],
            '\t' => cleaned.push(' '),
            _ if character.is_control() && character != '\n' => {}
            _ => cleaned.push(character),
        }
    }
    cleaned
}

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

pub(super) fn paragraphs(lines: &[Line], vocabulary: &Vocabulary) -> String {
    let drops = lines.windows(2).map(|pair| (pair[0].baseline - pair[1].baseline) / pair[1].size);
    let leading = median(drops.filter(|drop| (0.8..2.6).contains(drop))).unwrap_or(1.2);
    let mut text = String::new();
    let mut last = None;
    for line in lines {
        let words = one_line(&line.text);
        match last.replace(line) {
            None => {}
            Some(last) if starts_paragraph(last, line, leading) => text += "\n\n",
            Some(_) => match text.strip_suffix(['-', '\u{2010}']) {
                _ if text.ends_with(SOFT_HYPHEN) => {}
                Some(before) if before.ends_with(char::is_alphanumeric) => {
                    if !vocabulary.keeps_hyphen(before, &words) {
                        text.pop();
                    }
                }
                _ if text.ends_with(is_unspaced_script) && words.starts_with(is_unspaced_script) => {}
                _ => text.push(' '),
            },
        }
        text += &words;
    }
    text.replace(SOFT_HYPHEN, "")
}

/// `leading` is the median distance from one baseline to the next, in ems.
fn starts_paragraph(last: &Line, line: &Line, leading: f32) -> bool {
    let em = line.size;
    let ending = last.text.trim_end();
    let drop = (last.baseline - line.baseline) / em;
    let ends_sentence = ending.ends_with(['.', '?', '!', ':', '。', '？', '！']);
    let continues = !ends_sentence && line.text.trim_start().starts_with(char::is_lowercase);
    if last.is_row || line.is_row || (last.size - em).abs() > 0.12 * em {
        return !(continues && ending.ends_with('-') && (0.0..leading * 1.3).contains(&drop));
    }
    // A line above the last one is the top of the next column.
    if drop < 0.0 {
        return !continues;
    }
    let is_indented = line.left > last.left + 0.7 * em;
    let is_short = last.right < line.right - 2.0 * em;
    drop > leading * 1.3
        || ends_sentence && (is_indented || is_short)
        || line.text.trim_start().starts_with(['•', '◦', '▪'])
}
