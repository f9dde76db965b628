//! Writes the equations of Word and PowerPoint (OMML) and of OpenDocument (MathML) on one line.

use super::line::marked;
use super::markup::{Element, attribute, children, children_named, find, name, switch, value};
use super::symbols::Font;
use crate::xml;

/// It holds the place of an equation that is stored as a picture or in a program's own format.
pub(super) const UNREAD: &str = "[equation not read]";
/// LibreOffice stores this for a part of an equation that is left empty.
const EMPTY_PLACE: char = '❑';

pub(super) fn omml(element: Element) -> String {
    let part = |name: &str| find(element, name).map(omml).unwrap_or_default();
    let parts = |name: &str| Vec::from_iter(children_named(element, name).map(omml));
    let setting = |path: &str, default: &str| {
        String::from_iter(value(element, path).unwrap_or(default).chars().take(2))
    };
    match name(element) {
        "r" => omml_run(element),
        "f" if value(element, "fPr/type") == Some("noBar") => format!("{}; {}", part("num"), part("den")),
        "f" => fraction(&part("num"), &part("den")),
        "sSup" | "sSub" | "sSubSup" => scripted(&base(&part("e")), &part("sub"), &part("sup")),
        "sPre" => format!("{} {}", scripted("", &part("sub"), &part("sup")), part("e")),
        "rad" if switch(element, "radPr/degHide") == Some(true) => root("", &part("e")),
        "rad" => root(&part("deg"), &part("e")),
        "d" => {
            let inside = parts("e").join(&setting("dPr/sepChr", "|"));
            format!("{}{inside}{}", setting("dPr/begChr", "("), setting("dPr/endChr", ")"))
        }
        "nary" => {
            format!("{} {}", scripted(&setting("naryPr/chr", "∫"), &part("sub"), &part("sup")), part("e"))
        }
        "func" => {
            let argument = part("e");
            let argument = if is_bracketed(&argument) { argument } else { format!("({argument})") };
            format!("{}{argument}", part("fName").trim())
        }
        "limLow" => scripted(&base(&part("e")), &part("lim"), ""),
        "limUpp" => scripted(&base(&part("e")), "", &part("lim")),
        "acc" => base(&part("e")) + &setting("accPr/chr", "\u{302}"),
        "bar" => {
            base(&part("e")) + if value(element, "barPr/pos") == Some("top") { "\u{305}" } else { "\u{332}" }
        }
        "m" => format!("[{}]", parts("mr").join("; ")),
        "mr" => parts("e").join(", "),
        "eqArr" => parts("e").join("; ").replace('&', ""),
        "oMathPara" => parts("oMath").join("\n"),
        "phant" if switch(element, "phantPr/show") == Some(false) => String::new(),
        "del" | "moveFrom" => String::new(),
        other if other.ends_with("Pr") => String::new(),
        _ => sequence(element, omml),
    }
}

fn omml_run(run: Element) -> String {
    let mut font = Font::Text;
    for properties in children_named(run, "rPr") {
        if ["strike", "dstrike", "vanish"].iter().any(|it| switch(properties, it) == Some(true)) {
            return String::new();
        }
        font = find(properties, "rFonts").and_then(|it| attribute(it, "ascii")).map_or(font, Font::named);
    }
    let mut text = String::new();
    // A tracked insertion puts the text one level further down.
    for child in children(find(run, "ins").unwrap_or(run)) {
        match name(child) {
            "t" => text.extend(xml::text(child).chars().map(|it| font.draw(it))),
            "sym" => text.push(super::docx::symbol(child)),
            _ => {}
        }
    }
    text
}

pub(super) fn mathml(element: Element) -> String {
    let parts = || Vec::from_iter(children(element).map(mathml));
    let part = |at: usize| children(element).nth(at).map(mathml).unwrap_or_default();
    match name(element) {
        "mi" | "mn" | "mo" | "mtext" | "ms" => {
            xml::text(element).replace(|it| matches!(it, '\u{2061}'..='\u{2064}' | EMPTY_PLACE), "")
        }
        "mspace" => " ".into(),
        "mfrac" => fraction(&part(0), &part(1)),
        "mover" if attribute(element, "accent") == Some("true") => base(&part(0)) + &part(1),
        "msup" | "mover" => scripted(&base(&part(0)), "", &part(1)),
        "msub" | "munder" => scripted(&base(&part(0)), &part(1), ""),
        "msubsup" | "munderover" => scripted(&base(&part(0)), &part(1), &part(2)),
        "mmultiscripts" => {
            let mut after = parts();
            let split = children(element).position(|it| name(it) == "mprescripts").unwrap_or(after.len());
            let before = after.split_off(split);
            let scripts = |all: &[String]| match all {
                [_, lower, upper, ..] => scripted("", lower, upper),
                _ => String::new(),
            };
            format!("{} {}{}", scripts(&before), after.first().map_or("", String::as_str), scripts(&after))
        }
        "msqrt" => root("", &sequence(element, mathml)),
        "mroot" => root(&part(1), &part(0)),
        "mfenced" => {
            let open = attribute(element, "open").unwrap_or("(");
            format!("{open}{}{}", parts().join(", "), attribute(element, "close").unwrap_or(")"))
        }
        "mtable" => parts().join("; "),
        "mtr" => parts().join(", "),
        "annotation" | "annotation-xml" | "mphantom" => String::new(),
        _ => sequence(element, mathml),
    }
}

/// Joins an element's children so that a fraction or a script does not take in its neighbours.
fn sequence(element: Element, write: fn(Element) -> String) -> String {
    let mut parts = Vec::new();
    push_terms(element, write, &mut parts);
    let is_text = |name: &str| matches!(name, "r" | "mi" | "mn" | "mo" | "mtext" | "d");
    let starts_term = |text: &str| text.starts_with(|it: char| it.is_alphanumeric() || "(√".contains(it));
    let mut joined = String::new();
    let mut follows_text = true;
    for (at, (name, text)) in parts.iter().enumerate() {
        let is_fraction = matches!(*name, "f" | "mfrac");
        let precedes_term = parts.get(at + 1).is_some_and(|(_, next)| starts_term(next));
        let joins_figures = joined.ends_with(char::is_numeric) && text.starts_with(char::is_numeric);
        if is_fraction && (precedes_term || joined.ends_with(|it: char| it == '/' || it.is_alphabetic())) {
            joined += &format!("({text})");
        } else {
            let needs_space = !follows_text && starts_term(text) || !is_text(name) && joins_figures;
            if needs_space && joined.ends_with(char::is_alphanumeric) {
                joined.push(' ');
            }
            joined += text;
        }
        let is_function = *name == "mi" && text.len() > 2 && text.is_ascii();
        follows_text = is_text(name) && !is_function;
    }
    joined
}

/// Adds the name and the text of each term, also of those in groups that the page does not show.
fn push_terms<'a>(parent: Element<'a>, write: fn(Element) -> String, terms: &mut Vec<(&'a str, String)>) {
    for child in children(parent) {
        match name(child) {
            "mrow" | "mstyle" | "ins" | "box" | "borderBox" | "e" => push_terms(child, write, terms),
            name => terms.extend(Some((name, write(child))).filter(|(_, text)| !text.is_empty())),
        }
    }
}

fn fraction(above: &str, below: &str) -> String {
    let below = below.trim();
    // `1/2a` could be half of `a`.
    let is_one_term = below.chars().count() == 1 || is_number(below) || is_bracketed(below);
    if is_one_term { format!("{}/{below}", base(above)) } else { format!("{}/({below})", base(above)) }
}

fn scripted(base: &str, lower: &str, upper: &str) -> String {
    let mut text = base.to_owned();
    for (sign, script) in [('_', lower.trim()), ('^', upper.trim())] {
        if script.chars().all(|it| "′″'°".contains(it)) {
            text += script;
        } else if is_bracketed(script) {
            text += &format!("{sign}{script}");
        } else {
            text += &marked(sign, script, None);
        }
    }
    text
}

fn root(degree: &str, inside: &str) -> String {
    match degree.trim() {
        "" | "2" => format!("√({inside})"),
        "3" => format!("∛({inside})"),
        degree => format!("({inside})^(1/{})", base(degree)),
    }
}

/// Puts brackets around anything but one term.
fn base(text: &str) -> String {
    let text = text.trim();
    let is_one_term = text.chars().count() < 2
        || text.chars().all(char::is_alphabetic)
        || is_number(text)
        || is_bracketed(text);
    if is_one_term { text.to_owned() } else { format!("({text})") }
}

fn is_number(text: &str) -> bool {
    text.chars().all(|it| it.is_numeric() || it == '.' || it == ',')
}

/// Whether one pair of brackets encloses the whole text.
fn is_bracketed(text: &str) -> bool {
    let mut depth = 0;
    let closing = text.char_indices().find(|(_, character)| {
        depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
        depth <= 0
    });
    text.starts_with(['(', '[']) && closing.is_some_and(|(at, _)| at + 1 == text.len())
}
