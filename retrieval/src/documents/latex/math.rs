//! Writes LaTeX's mathematics in linear form.

use super::source::{Source, Token, split};
use super::{MAX_DEPTH, symbols};
use crate::documents::formula::Formula;

/// These change only how an equation looks.
#[rustfmt::skip]
const STYLES: [&str; 27] = [
    "!", "displaystyle", "textstyle", "scriptstyle", "limits", "nolimits", "nonumber", "notag", "rm", "bf", "it", "cal",
    "bm", "boldsymbol", "boxed", "underline", "underbrace", "overbrace", "ensuremath", "xspace", "small", "hline",
    "middle", "substack", "protect", "relax", "pmb",
];

pub(in crate::documents) fn linear_math(latex: &str) -> String {
    linear(latex, 0)
}

fn linear(latex: &str, depth: usize) -> String {
    let mut formula = Formula::default();
    write(latex, depth + 1, &mut formula);
    formula.finish()
}

/// What is nested too deep stays as LaTeX.
fn write(latex: &str, depth: usize, formula: &mut Formula) {
    if depth > MAX_DEPTH {
        return formula.push(latex);
    }
    if latex.contains("\\over")
        && let [numerator, denominator] = split(latex, &[Token::Command("over")])[..]
    {
        return formula.push_fraction(&linear(numerator, depth), &linear(denominator, depth));
    }
    let mut source = Source::new(latex);
    while let Some(token) = source.next() {
        match token {
            Token::Character(sign @ ('^' | '_')) => {
                formula.push_script(sign, &linear(script(&mut source), depth))
            }
            Token::Character('&' | '~') => formula.push(" "),
            Token::Character('$') => {}
            Token::Character(character) => formula.push(character.encode_utf8(&mut [0; 4])),
            Token::Group(inner) => write(inner, depth + 1, formula),
            Token::Command(name) => write_command(name, &mut source, depth, formula),
        }
    }
}

/// A script may be a command with its argument, as in `x_\text{max}`.
fn script<'a>(source: &mut Source<'a>) -> &'a str {
    source.skip_spaces();
    let start = source.rest;
    let argument = source.argument();
    let count = match argument {
        "\\frac" => 2,
        _ => usize::from(argument.starts_with("\\text") || argument.starts_with("\\math")),
    };
    if count == 0 || start.starts_with('{') {
        return argument;
    }
    for _ in 0..count {
        source.argument();
    }
    &start[..start.len() - source.rest.len()]
}

fn write_command(name: &str, source: &mut Source, depth: usize, formula: &mut Formula) {
    let argument = |source: &mut Source| linear(source.argument(), depth);
    match name {
        "frac" | "dfrac" | "tfrac" | "cfrac" | "nicefrac" | "sfrac" => {
            formula.push_fraction(&argument(source), &argument(source))
        }
        "binom" => formula.push(&format!("({} choose {})", argument(source), argument(source))),
        "sqrt" => formula.push_root(&linear(source.optional().unwrap_or_default(), depth), &argument(source)),
        "operatorname" => formula.push_word(&argument(source)),
        "not" => formula.push(&format!("{}\u{338}", argument(source))),
        "\\" => {
            source.optional();
            formula.push("; ");
        }
        "begin" => {
            let environment = source.argument();
            if matches!(environment, "array" | "alignedat") {
                source.argument();
            }
            let rows = linear(source.environment(environment), depth);
            formula.push(&if environment.ends_with("matrix") { format!("[{rows}]") } else { rows });
        }
        // A full stop after these stands for no bracket.
        "left" | "right" => _ = source.eat("."),
        _ if symbols::is_space(name) => formula.push(" "),
        _ if symbols::accent(name).is_some() => formula.push(&symbols::accented(name, &argument(source))),
        _ if symbols::unseen_arguments(name) > 0 => {
            source.eat("*");
            for _ in 0..symbols::unseen_arguments(name) {
                source.argument();
            }
        }
        _ => match symbols::symbol(name) {
            Some(symbol) => {
                // The space in `\mu g` only ends the name.
                let next = source.rest.trim_start_matches(' ');
                let is_letter_next = next.starts_with(char::is_alphabetic)
                    || next.starts_with("\\math")
                    || next.starts_with("\\text");
                if symbol.starts_with(char::is_alphabetic) && is_letter_next {
                    source.skip_spaces();
                }
                formula.push(symbol);
            }
            None if is_style(name) => {}
            None => formula.push_word(name),
        },
    }
}

fn is_style(name: &str) -> bool {
    STYLES.contains(&name)
        || ["math", "text", "big", "Big", "mbox"].iter().any(|start| name.starts_with(start))
}
