//! Writes raised and lowered text and stacked fractions on the line, so that none of it joins the figure beside it.

use std::collections::HashSet;

use super::drawing::Glyph;
use super::geometry::Rect;

/// More glyphs than this in a row are a line of their own, as beside a large initial.
const MAX_SCRIPT_GLYPHS: usize = 40;
const ORDINALS: [&str; 13] = ["st", "nd", "rd", "th", "er", "re", "e", "ème", "o", "a", "º", "ª", "nde"];
/// Words of three letters or more that take a power.
const POWERED: [&str; 16] = [
    "sin", "cos", "tan", "log", "sinh", "cosh", "mol", "min", "sec", "inch", "feet", "mile", "miles", "chi",
    "rad", "mmol",
];
/// Elements whose isotopes may start a line, where a raised number is otherwise the mark of a note.
const ELEMENTS: [&str; 14] = ["H", "C", "N", "O", "F", "P", "S", "K", "U", "Co", "Cs", "Sr", "Pb", "Tc"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Line,
    Raised,
    Lowered,
}

/// Returns the level of each glyph of a run. A space takes no part, and counts as on the line.
pub(super) fn levels(glyphs: &[Glyph]) -> Vec<Level> {
    let level = |glyph: &Glyph, base: &Glyph| {
        // The raised letter of a logo, as in LaTeX, is set into the letter before it.
        let is_capital = |glyph: &Glyph| glyph.text.starts_with(|c: char| c.is_ascii_uppercase());
        if is_capital(glyph)
            && is_capital(base)
            && (base.left..base.right - 0.2 * base.size).contains(&glyph.left)
        {
            return Level::Line;
        }
        let shift = (glyph.baseline - base.baseline) / base.size;
        let (up, down) = match glyph.size / base.size {
            0.42..0.9 => (0.14, -0.07),
            0.9..1.05 if glyph.text.contains(|c: char| c.is_ascii_digit() || "+-−".contains(c)) => {
                (0.25, -0.25)
            }
            _ => return Level::Line,
        };
        if shift > up {
            Level::Raised
        } else if shift < down {
            Level::Lowered
        } else {
            Level::Line
        }
    };
    let mut inked = glyphs.iter().filter(|glyph| !glyph.is_space());
    let Some(first) = inked.next() else { return vec![Level::Line; glyphs.len()] };
    let larger = inked.take(MAX_SCRIPT_GLYPHS / 4).find(|glyph| glyph.size > 1.1 * first.size);
    let mut base = larger.unwrap_or(first);
    let mut levels = Vec::with_capacity(glyphs.len());
    for glyph in glyphs {
        let level = if glyph.is_space() { Level::Line } else { level(glyph, base) };
        // Large signs, such as a root or a sum, hang from another height.
        if level == Level::Line && glyph.text.contains(|c: char| c.is_alphanumeric() || ")]".contains(c)) {
            base = glyph;
        }
        levels.push(level);
    }
    for run in levels.chunk_by_mut(|a, b| a == b).filter(|run| run.len() > MAX_SCRIPT_GLYPHS) {
        run.fill(Level::Line);
    }
    levels
}

/// Returns the mark with which this run starts a note.
pub(super) fn opening_mark(parts: &[(Level, String)]) -> Option<&str> {
    let [(Level::Raised, mark), (Level::Line, rest), ..] = parts else { return None };
    let word = rest.split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    let is_mark = is_number_list(mark) || is_letter(mark);
    (is_mark
        && !ELEMENTS.contains(&word)
        && rest.contains(char::is_alphanumeric)
        && !rest.starts_with(['∑', '∏', '∫']))
    .then_some(mark)
}

/// Writes the parts of a run. `notes` holds the marks of the notes on its page.
pub(super) fn write(parts: &[(Level, String)], notes: &HashSet<String>) -> String {
    let mut text = String::new();
    for (at, (level, part)) in parts.iter().enumerate() {
        let next = parts.get(at + 1).and_then(|(_, next)| next.chars().next()).unwrap_or(' ');
        let is_prefix = next.is_alphabetic() && (text.is_empty() || text.ends_with([' ', '(', '[']));
        let is_sign = part.chars().all(|c| "*∗†‡§¶®™©°′’,.".contains(c));
        let is_ordinal = text.ends_with(char::is_numeric) && ORDINALS.contains(&&**part);
        match level {
            Level::Line => text += part,
            Level::Raised if part == "◦" || part == "∘" => text.push('°'),
            Level::Raised if is_ordinal && !(is_letter(part) && notes.contains(part)) => text += part,
            _ if is_sign => text += part,
            Level::Raised if at == 0 && opening_mark(parts).is_some() => text += &format!("[note {part}] "),
            Level::Raised if !is_prefix && is_note(text.trim_end(), part, notes) => {
                text.truncate(text.trim_end().len());
                text += &format!(" [note {part}]{}", if next.is_alphanumeric() { " " } else { "" });
            }
            Level::Lowered if is_count_of_atoms(&text, part) && !next.is_numeric() => text += part,
            Level::Raised | Level::Lowered => {
                let sign = if *level == Level::Raised { '^' } else { '_' };
                let is_simple = part.chars().count() == 1 || part.chars().all(char::is_alphanumeric);
                let is_closed = is_simple && (is_prefix || !next.is_alphanumeric());
                text += &if is_closed { format!("{sign}{part}") } else { format!("{sign}({part})") };
            }
        }
    }
    text
}

fn is_letter(mark: &str) -> bool {
    mark.len() == 1 && mark.starts_with(|c: char| c.is_ascii_lowercase())
}

fn is_number_list(mark: &str) -> bool {
    mark.starts_with(|c: char| c.is_ascii_digit())
        && !mark.ends_with(['-', '–', '−'])
        && mark.chars().all(|c| c.is_ascii_digit() || ", -–−*∗†‡".contains(c))
}

fn is_count_of_atoms(before: &str, count: &str) -> bool {
    let element = before.strip_suffix(|c: char| c.is_ascii_lowercase()).unwrap_or(before);
    count.bytes().all(|byte| byte.is_ascii_digit()) && element.ends_with(|c: char| c.is_ascii_uppercase())
}

/// Whether raised text is the mark of a note, and not a power.
fn is_note(before: &str, mark: &str, notes: &HashSet<String>) -> bool {
    let word = before.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let is_word =
        word.chars().count() > 2 && word.chars().all(char::is_alphabetic) && !POWERED.contains(&word);
    let is_year = word.parse().is_ok_and(|year: u16| (1500..2100).contains(&year));
    let ends_clause = before.ends_with(['.', ',', ';', ':', '?', '!', '”', '’', '"', '%', '。', '，']);
    let takes_note = word.is_empty() || word != "10" && word.ends_with(char::is_numeric);
    is_number_list(mark) && (is_word || is_year || ends_clause)
        || is_letter(mark) && ends_clause
        || notes.contains(mark) && (takes_note || is_word)
}

/// Replaces the glyphs above and below a fraction's bar by one glyph on the line, such as `1/4` or `(a+b)/c`.
pub(super) fn join_fractions(glyphs: &mut Vec<Glyph>, rules: &[Rect]) {
    let mut bars = Vec::from_iter(rules.iter().filter(|rule| rule.width() > rule.height()));
    bars.sort_by(|a, b| a.bottom.total_cmp(&b.bottom));
    for at in 1..glyphs.len() {
        let (last, next) = (&glyphs[at - 1], &glyphs[at]);
        if !(0.5..2.2).contains(&((last.baseline - next.baseline) / next.size)) || next.left >= last.right {
            continue;
        }
        let between = bars[bars.partition_point(|bar| bar.bottom < next.baseline)..].iter();
        let mut between = between.take_while(|bar| bar.top < last.baseline).take(MAX_SCRIPT_GLYPHS);
        if let Some(bar) = between.find(|bar| bar.left < next.middle() && last.middle() < bar.right) {
            join_fraction(glyphs, at, **bar);
        }
    }
    glyphs.retain(|glyph| !glyph.text.is_empty());
}

/// The denominator starts at `at`.
fn join_fraction(glyphs: &mut [Glyph], at: usize, bar: Rect) -> Option<()> {
    let em = glyphs[at].size;
    let is_on = |glyph: &Glyph, side: f32| {
        (bar.left..bar.right).contains(&glyph.middle())
            && (0.0..1.6 * em).contains(&(side * (glyph.baseline - bar.top)))
    };
    let start =
        at - glyphs[..at].iter().rev().take(MAX_SCRIPT_GLYPHS).take_while(|it| is_on(it, 1.0)).count();
    let end = at + glyphs[at..].iter().take(MAX_SCRIPT_GLYPHS).take_while(|it| is_on(it, -1.0)).count();
    let text = Rect::around(glyphs[start..end].iter().flat_map(|it| [(it.left, 0.0), (it.right, 0.0)]));
    if start == at || end == at || (text.width() - bar.width()).abs() > 0.6 * em {
        return None;
    }
    // Unlike an underline or the rule of a table, the bar is level with the middle of the text beside it.
    let is_beside = |glyph: &&Glyph| {
        (0.1..0.45).contains(&((bar.top - glyph.baseline) / glyph.size))
            && (bar.left - glyph.right).max(glyph.left - bar.right) < glyph.size
    };
    let line = [start.wrapping_sub(1), end].into_iter().filter_map(|at| glyphs.get(at)).find(is_beside)?;
    let term = |glyphs: &[Glyph]| {
        let term = write(&super::runs::parts(glyphs), &HashSet::new());
        let is_simple = term.chars().all(|c| c.is_alphanumeric() || "._^".contains(c));
        if is_simple { term } else { format!("({term})") }
    };
    let text = format!(" {}/{} ", term(&glyphs[start..at]), term(&glyphs[at..end]));
    let is_followed = glyphs.get(end).is_some_and(|next| next.text.starts_with(char::is_alphanumeric));
    let text = if is_followed { &text } else { text.trim_end() }.into();
    let fraction = Glyph { text, left: bar.left, right: bar.right, ..line.clone() };
    glyphs[start..end].iter_mut().for_each(|glyph| glyph.text = "".into());
    glyphs[end - 1] = fraction;
    Some(())
}
