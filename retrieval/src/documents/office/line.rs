//! Joins the runs of a paragraph into the text that a reader of the page would see.

use super::symbols::Font;

/// A raised or lowered run that is longer than this is a matter of layout.
const MAX_SCRIPT_CHARACTERS: usize = 40;
const UNITS_WITH_A_STOP: [&str; 7] = ["in.", "ft.", "yd.", "mi.", "cm.", "mm.", "sec."];
const ORDINAL_ENDINGS: [&str; 11] = ["st", "nd", "rd", "th", "e", "er", "re", "ère", "ème", "º", "ª"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Script {
    #[default]
    Level,
    Raised,
    Lowered,
}

/// What a style or a run says of its text. `None` leaves it to the style below.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Format {
    pub is_struck: Option<bool>,
    pub is_hidden: Option<bool>,
    pub is_bold: Option<bool>,
    pub script: Option<Script>,
    pub font: Option<Font>,
}

#[derive(Default)]
pub(super) struct Line {
    pieces: Vec<(Script, String)>,
    has_light_text: bool,
    /// Whether a figure that came next would seem to continue the last piece.
    is_closed: bool,
}

impl Script {
    /// Takes a distance above the line, which counts only from `least` on.
    pub fn of_offset(offset: f64, least: f64) -> Self {
        match offset {
            _ if offset >= least => Self::Raised,
            _ if offset <= -least => Self::Lowered,
            _ => Self::Level,
        }
    }
}

impl Format {
    pub fn over(self, below: Self) -> Self {
        Self {
            is_struck: self.is_struck.or(below.is_struck),
            is_hidden: self.is_hidden.or(below.is_hidden),
            is_bold: self.is_bold.or(below.is_bold),
            script: self.script.or(below.script),
            font: self.font.or(below.font),
        }
    }

    pub fn is_shown(self) -> bool {
        self.is_struck != Some(true) && self.is_hidden != Some(true)
    }
}

impl Line {
    pub fn push(&mut self, text: &str, format: Format) {
        if text.is_empty() || !format.is_shown() {
            return;
        }
        self.has_light_text |= format.is_bold != Some(true) && !text.trim().is_empty();
        let font = format.font.unwrap_or_default();
        let script = format.script.unwrap_or_default();
        if std::mem::take(&mut self.is_closed)
            && script == Script::Level
            && text.starts_with(char::is_alphanumeric)
        {
            self.piece(Script::Level).push(' ');
        }
        let drawn = text.chars().filter(|it| *it != '\u{AD}').map(|it| font.draw(it));
        self.piece(script).extend(drawn);
    }

    /// Adds an equation, a tick box or the like, which must not run into a word or a figure beside it.
    pub fn push_apart(&mut self, text: &str) {
        if text.is_empty() {
            return;
        }
        if self.pieces.last().is_some_and(|(_, last)| last.ends_with(char::is_alphanumeric)) {
            self.piece(Script::Level).push(' ');
        }
        self.piece(Script::Level).push_str(text);
        self.is_closed = true;
    }

    pub fn push_note_mark(&mut self, mark: &str) {
        self.piece(Script::Level).push_str(&format!(" [note {mark}]"));
        self.is_closed = true;
    }

    pub fn break_line(&mut self) {
        self.piece(Script::Level).push('\n');
    }

    /// Returns the last piece if it is raised.
    pub fn raised_end(&self) -> Option<String> {
        let (_, text) = self.pieces.last().filter(|(script, _)| *script == Script::Raised)?;
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn remove_end(&mut self) {
        self.pieces.pop();
    }

    pub fn is_bold(&self) -> bool {
        !self.has_light_text
    }

    pub fn text(&self) -> String {
        let is_all_script = self.pieces.iter().filter(|(_, piece)| !piece.trim().is_empty()).count() < 2;
        let mut text = String::new();
        for (at, (script, piece)) in self.pieces.iter().enumerate() {
            let core = piece.trim();
            if *script == Script::Level || is_all_script || core.chars().count() > MAX_SCRIPT_CHARACTERS {
                text += piece;
                continue;
            }
            let (before, after) = piece.split_once(core).unwrap_or_default();
            let next = after.chars().next().or_else(|| self.pieces.get(at + 1)?.1.chars().next());
            text += before;
            let written = if *script == Script::Raised {
                raised(&text, core, next)
            } else {
                lowered(&text, core, next)
            };
            text += &written;
            text += after;
        }
        text
    }

    fn piece(&mut self, script: Script) -> &mut String {
        if self.pieces.last().is_none_or(|(last, _)| *last != script) {
            self.pieces.push((script, String::new()));
        }
        let last = self.pieces.len() - 1;
        &mut self.pieces[last].1
    }
}

fn raised(before: &str, script: &str, next: Option<char>) -> String {
    let follows_digit = before.ends_with(|it: char| it.is_ascii_digit());
    let is_sign = !script.contains(|it: char| it.is_alphanumeric() || "+-−–".contains(it));
    let is_unit =
        |unit: &&str| before.strip_suffix(unit).is_some_and(|rest| !rest.ends_with(char::is_alphabetic));
    let follows_unit = matches!(script, "2" | "3") && UNITS_WITH_A_STOP.iter().any(is_unit);
    let is_note_mark = before.ends_with(['.', ',', ';', ':', '!', '?', '”'])
        && script.starts_with(|it: char| it.is_ascii_digit())
        && !next.is_some_and(char::is_alphanumeric)
        && !follows_unit;
    if is_sign || follows_digit && ORDINAL_ENDINGS.contains(&&*script.to_lowercase()) {
        script.to_owned()
    } else if script == "o" && matches!(next, Some('C' | 'F')) {
        "°".to_owned()
    } else if is_note_mark {
        format!(" [note {script}]")
    } else {
        marked('^', script, next)
    }
}

fn lowered(before: &str, script: &str, next: Option<char>) -> String {
    let is_formula = before.ends_with(|it: char| it.is_alphabetic() || it == ')')
        && script.chars().all(|it| it.is_ascii_digit())
        && !next.is_some_and(char::is_numeric);
    if is_formula || !script.contains(char::is_alphanumeric) {
        script.to_owned()
    } else {
        marked('_', script, next)
    }
}

/// Returns the text of a note after its mark, if it starts with that mark.
pub(super) fn without_mark<'a>(note: &'a str, mark: &str) -> Option<&'a str> {
    let rest = note.trim_start_matches([' ', '^', '(']).strip_prefix(mark)?;
    Some(rest.strip_prefix(')').unwrap_or(rest))
}

/// Writes `^6`, or `^(-4)` where it would not be plain how far the script goes.
pub(super) fn marked(sign: char, script: &str, next: Option<char>) -> String {
    let is_plain = script.chars().all(char::is_numeric) || script.chars().all(char::is_alphabetic);
    if is_plain && !next.is_some_and(char::is_alphanumeric) {
        format!("{sign}{script}")
    } else {
        format!("{sign}({script})")
    }
}
