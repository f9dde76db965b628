//! Puts Hebrew and Arabic, which a page holds from left to right, in the order in which they are read.

use unicode_bidi::{BidiClass, bidi_class};

const BRACKETS: [[&str; 2]; 4] = [["(", ")"], ["[", "]"], ["{", "}"], ["«", "»"]];

fn class(text: &str) -> BidiClass {
    let classes = || text.chars().map(bidi_class);
    let strong = classes().find(|class| matches!(class, BidiClass::L | BidiClass::R | BidiClass::AL));
    let digit = || classes().find(|class| matches!(class, BidiClass::EN | BidiClass::AN));
    strong.or_else(digit).or(classes().next()).unwrap_or(BidiClass::WS)
}

pub(super) fn is_right_to_left(text: &str) -> bool {
    !text.is_ascii() && matches!(class(text), BidiClass::R | BidiClass::AL)
}

/// Whether the texts have more letters that run from right to left than others.
pub(super) fn is_mostly_right_to_left<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let votes = texts.map(|text| match text.starts_with(char::is_alphabetic) {
        true if is_right_to_left(text) => 1,
        true => -1,
        false => 0,
    });
    votes.sum::<isize>() > 0
}

/// Reorders the glyphs of a line on a page that is mostly from left to right.
pub(super) fn reorder_phrases(glyphs: &mut [String]) {
    for stretch in glyphs.split_mut(|glyph| class(glyph) == BidiClass::L) {
        let first = stretch.iter().position(|glyph| is_right_to_left(glyph));
        let last = stretch.iter().rposition(|glyph| is_right_to_left(glyph));
        if let Some((first, last)) = first.zip(last) {
            reorder_line(&mut stretch[first..=last]);
        }
    }
}

/// Reorders the glyphs of a line that is read from the right. Numbers and Latin phrases in it keep their order.
pub(super) fn reorder_line(glyphs: &mut [String]) {
    let is_forward = runs_forward(glyphs);
    let mut start = 0;
    for run in is_forward.chunk_by(|a, b| a == b) {
        if run[0] {
            glyphs[start..start + run.len()].reverse();
        }
        start += run.len();
    }
    glyphs.reverse();
    // Some programs record a mirrored bracket by its look, and others by its meaning. The spaces around it tell.
    for (at, _) in is_forward.iter().rev().enumerate().filter(|(_, is_forward)| !**is_forward) {
        let Some([opening, closing]) = BRACKETS.iter().find(|pair| pair.contains(&&*glyphs[at])) else {
            continue;
        };
        let is_word = |at: usize| glyphs.get(at).is_some_and(|glyph| glyph.contains(char::is_alphanumeric));
        let is_gap = |at: usize| glyphs.get(at).is_none_or(|glyph| glyph == " ");
        let (before, after) = (at.wrapping_sub(1), at + 1);
        if is_gap(before) && !is_gap(after) || !is_word(before) && is_word(after) {
            glyphs[at] = (*opening).into();
        } else if !is_gap(before) && !is_word(after) {
            glyphs[at] = (*closing).into();
        }
    }
}

/// Marks the glyphs that are read from left to right.
fn runs_forward(glyphs: &[String]) -> Vec<bool> {
    use BidiClass::{AL, AN, CS, EN, ES, ET, L, R};
    let classes = Vec::from_iter(glyphs.iter().map(|glyph| class(glyph)));
    // In Arabic, the two ends of a range such as 1990-1995 are set from the right.
    let is_arabic = classes.contains(&AL);
    let is_digit = |at: usize| matches!(classes.get(at), Some(EN | AN));
    let mut is_forward = Vec::from_iter((0..classes.len()).map(|at| {
        let (follows_digit, precedes_digit) = (is_digit(at.wrapping_sub(1)), is_digit(at + 1));
        match classes[at] {
            L | EN | AN => true,
            CS => follows_digit && precedes_digit,
            ES => follows_digit && precedes_digit && !is_arabic,
            ET => follows_digit || precedes_digit && !is_arabic,
            _ => false,
        }
    }));
    let mut latin = None;
    for (at, class) in classes.iter().enumerate() {
        match (class, latin) {
            (R | AL, _) => latin = None,
            (L | EN, Some(start)) => {
                is_forward[start..at].fill(true);
                latin = Some(at);
            }
            (L, None) => latin = Some(at),
            _ => {}
        }
    }
    is_forward
}
