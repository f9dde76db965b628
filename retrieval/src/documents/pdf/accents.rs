//! Puts accents that are drawn apart back on their letters, and removes glyphs that are drawn twice to look bold.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::drawing::Glyph;

const SPACING: &str = "`´^ˆ~˜¯ˉ˘˙¨˚˝ˇ¸˛ˊˋ";
/// The combining form of each of the [`SPACING`] accents.
const COMBINING: &str = "\u{300}\u{301}\u{302}\u{302}\u{303}\u{303}\u{304}\u{304}\u{306}\u{307}\u{308}\u{30A}\u{30B}\
    \u{30C}\u{327}\u{328}\u{301}\u{300}";
/// An accent's letter is looked for among this many glyphs drawn before and after it.
const REACH: usize = 100;
/// TeX draws this stroke just before the sign that it negates.
const NEGATION: char = '\u{338}';

pub(super) fn attach(glyphs: &mut Vec<Glyph>) {
    for at in 0..glyphs.len() {
        let Some(mark) = combining_form(&glyphs[at].text) else { continue };
        let Some(base) = base_of(glyphs, at, mark) else { continue };
        let letter = glyphs[base].text.replace('ı', "i").replace('ȷ', "j");
        glyphs[base].text = String::from_iter(letter.chars().chain([mark]).nfc()).into();
        glyphs[at].text = "".into();
    }
    glyphs.retain(|glyph| !glyph.text.is_empty());
}

fn combining_form(text: &str) -> Option<char> {
    let mut characters = text.chars();
    let accent =
        characters.next().filter(|first| !first.is_ascii_alphanumeric() && characters.next().is_none())?;
    let is_combining = matches!(accent, '\u{300}'..='\u{36F}' | '\u{5B0}'..='\u{5BD}' | '\u{5C1}' | '\u{5C2}'
        | '\u{64B}'..='\u{65F}' | '\u{670}' | '\u{20D7}');
    let spacing =
        || SPACING.chars().zip(COMBINING.chars()).find(|(it, _)| *it == accent).map(|(_, mark)| mark);
    is_combining.then_some(accent).or_else(spacing)
}

fn base_of(glyphs: &[Glyph], at: usize, mark: char) -> Option<usize> {
    let accent = &glyphs[at];
    let has_width = accent.right - accent.left > 0.05 * accent.size;
    let is_letter = |glyph: &Glyph| {
        (glyph.baseline - accent.baseline).abs() < 0.6 * glyph.size
            && glyph.text.starts_with(char::is_alphabetic)
            && combining_form(&glyph.text).is_none()
    };
    if mark == NEGATION {
        return (at + 1 < glyphs.len()).then_some(at + 1);
    }
    // An accent of no width reaches back over the letter before it. In Hebrew and Arabic it reaches to the right.
    let x = match mark {
        _ if has_width => accent.middle(),
        '\u{590}'..='\u{6FF}' => accent.left + 0.1 * accent.size,
        _ => accent.left - 0.1 * accent.size,
    };
    let margin = if has_width { 0.05 * accent.size } else { 0.0 };
    let is_under = |glyph: &Glyph| is_letter(glyph) && glyph.left + margin <= x && x <= glyph.right - margin;
    let near = at.saturating_sub(REACH)..glyphs.len().min(at + REACH);
    near.filter(|&other| is_under(&glyphs[other])).min_by_key(|other| other.abs_diff(at))
}

pub(super) fn remove_doubles(glyphs: &mut Vec<Glyph>) {
    let mut seen = HashMap::with_capacity(glyphs.len());
    glyphs.retain(|glyph| {
        let Some(character) = glyph.text.chars().next() else { return false };
        let slack = (0.1 * glyph.size).min(0.3 * (glyph.right - glyph.left));
        // The page is divided into squares of four points. A double is in the square of one of these corners.
        let square = |x: f32, y: f32| (character, (x / 4.0).floor() as i32, (y / 4.0).floor() as i32);
        let (x, y) = (glyph.left, glyph.baseline);
        let around = [(-slack, -slack), (-slack, slack), (slack, -slack), (slack, slack)]
            .map(|(a, b)| square(x + a, y + b));
        let is_near =
            |&(left, baseline): &(f32, f32)| (left - x).abs() < slack && (baseline - y).abs() < slack;
        let is_double = around.chunk_by(|a, b| a == b).any(|same| seen.get(&same[0]).is_some_and(is_near));
        if !is_double {
            seen.insert(square(x, y), (x, y));
        }
        !is_double
    });
}
