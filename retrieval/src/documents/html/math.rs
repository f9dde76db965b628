//! Replaces a page's equations with their linear form.

use dom_query::NodeRef;

use super::edit::replace_with_entry;
use crate::documents::formula::Formula;
use crate::documents::latex;
use crate::words::one_line;

pub(super) fn write_out(root: NodeRef) {
    let mut pending = vec![root];
    while let Some(element) = pending.pop() {
        let kind = element.attr("type").filter(|_| element.has_name("script")).unwrap_or_default();
        let (text, is_block) = if is_math(&element) {
            (linear(&element), element.attr("display").as_deref() == Some("block"))
        } else if kind.starts_with("math/tex") && !follows_drawing(&element) {
            (latex::linear_math(&element.text()), kind.contains("display"))
        } else {
            pending.extend(element.element_children());
            continue;
        };
        replace_with_entry(&with_drawing(element), if is_block { "p" } else { "span" }, &text);
    }
}

pub(super) fn is_math(element: &NodeRef) -> bool {
    element.node_name().is_some_and(|name| &*name == "math" || name.ends_with(":math"))
}

/// A page that was saved after MathJax ran has each equation drawn, with its MathML, before its TeX.
fn follows_drawing(script: &NodeRef) -> bool {
    let drawing = script
        .prev_element_sibling()
        .filter(|it| it.class().is_some_and(|class| class.starts_with("MathJax")));
    drawing.is_some_and(|drawing| drawing.descendants_it().any(|node| is_math(&node)))
}

/// KaTeX and MathJax draw an equation beside its MathML. This returns the element that holds both.
fn with_drawing(math: NodeRef) -> NodeRef {
    let is_both = |outer: &NodeRef| {
        outer.has_name("mjx-container")
            || ["katex", "MathJax", "MathJax_CHTML"].iter().any(|class| outer.has_class(class))
    };
    math.ancestors_it(Some(3)).find(is_both).unwrap_or(math)
}

fn linear(element: &NodeRef) -> String {
    let mut formula = Formula::default();
    write(element, &mut formula);
    formula.finish()
}

fn write(element: &NodeRef, formula: &mut Formula) {
    let name = element.node_name().unwrap_or_default();
    let children = element.element_children();
    let part = |at: usize| children.get(at).map(linear).unwrap_or_default();
    let parts = || Vec::from_iter(children.iter().map(linear));
    let mut write_scripts = |signs: &[char]| {
        if let Some(base) = children.first() {
            write(base, formula);
        }
        for (at, sign) in signs.iter().enumerate() {
            formula.push_script(*sign, &part(at + 1));
        }
    };
    match name.rsplit(':').next().unwrap_or_default() {
        "msup" | "mover" => write_scripts(&['^']),
        "msub" | "munder" => write_scripts(&['_']),
        "msubsup" | "munderover" => write_scripts(&['_', '^']),
        "mmultiscripts" => write_multiscripts(&children, formula),
        "annotation" | "annotation-xml" | "mphantom" => {}
        "semantics" | "maction" => children.iter().take(1).for_each(|shown| write(shown, formula)),
        "mspace" => formula.push(" "),
        "mtext" | "ms" => formula.push_word(&element.text()),
        "mi" | "mo" | "mn" => write_token(element, formula),
        "mfrac" if has_no_line(element) => formula.push(&format!("{} choose {}", part(0), part(1))),
        "mfrac" => formula.push_fraction(&part(0), &part(1)),
        "mroot" => formula.push_root(&part(1), &part(0)),
        "msqrt" => {
            let mut radicand = Formula::default();
            children.iter().for_each(|child| write(child, &mut radicand));
            formula.push_root("", &radicand.finish());
        }
        "menclose" if element.attr("notation").is_some_and(|notation| notation.contains("strike")) => {}
        "mfenced" => {
            let separator = element.attr_or("separators", ",").trim().chars().next().unwrap_or(' ');
            let inner = parts().join(&separator.to_string());
            formula.push(&format!(
                "{}{inner}{}",
                element.attr_or("open", "("),
                element.attr_or("close", ")")
            ));
        }
        "mtable" => formula.push_word(&parts().join("; ")),
        "mtr" | "mlabeledtr" => formula.push(&parts().join(" ")),
        _ if children.is_empty() => formula.push(element.text().trim()),
        _ => children.iter().for_each(|child| write(child, formula)),
    }
}

fn write_token(token: &NodeRef, formula: &mut Formula) {
    match &*one_line(&token.text()) {
        // These are the invisible signs of a function's argument, a product, a list and a mixed number.
        "\u{2061}" | "\u{2062}" | "\u{2063}" | "\u{2064}" => formula.push_word(""),
        word if word.chars().count() > 1 && word.chars().all(char::is_alphabetic) => formula.push_word(word),
        text => formula.push(text),
    }
}

/// The base is followed by pairs of a subscript and a superscript. Those after `<mprescripts>` stand before it.
fn write_multiscripts(children: &[NodeRef], formula: &mut Formula) {
    let Some((base, scripts)) = children.split_first() else { return };
    let is_divider = |node: &NodeRef| node.node_name().is_some_and(|name| name.ends_with("mprescripts"));
    let (after, before) = scripts.split_at(scripts.iter().position(is_divider).unwrap_or(scripts.len()));
    let write_pairs = |scripts: &[NodeRef], formula: &mut Formula| {
        for (script, sign) in scripts.iter().zip(['_', '^'].into_iter().cycle()) {
            formula.push_script(sign, &linear(script));
        }
    };
    write_pairs(before.get(1..).unwrap_or_default(), formula);
    write(base, formula);
    write_pairs(after, formula);
}

fn has_no_line(fraction: &NodeRef) -> bool {
    let thickness = fraction.attr("linethickness");
    thickness.is_some_and(|it| it.trim_end_matches(char::is_alphabetic).parse() == Ok(0.0_f32))
}
