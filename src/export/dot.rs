//! An outcome's graph, for Graphviz.

use super::parts::{link, one_line, title};
use crate::{ClaimStatus, Outcome};

const LINE_CHARACTERS: usize = 44;
const FOR: &str = "#14783c";
const AGAINST: &str = "#b3261e";

pub(super) fn graph(Outcome { question, answer, graph, .. }: &Outcome) -> String {
    let mut lines = vec![
        format!(
            "graph [label={}, labelloc=t, rankdir=LR, fontname=Helvetica]",
            label(question, 2 * LINE_CHARACTERS)
        ),
        "node [shape=box, style=filled, fillcolor=white, fontname=Helvetica, fontsize=11]".into(),
    ];
    lines.extend(graph.evidence.iter().map(|source| {
        let url = link(source).map(|url| format!(", URL={}", quoted(url.as_str()))).unwrap_or_default();
        let label = label(&format!("{} {}", source.id, title(source)), LINE_CHARACTERS);
        let width = if answer.citations.contains(&source.id) { 2 } else { 1 };
        format!("{} [label={label}, shape=note, penwidth={width}{url}]", quoted(&source.id))
    }));
    lines.extend(graph.claims.iter().map(|claim| {
        let fill = match claim.status {
            ClaimStatus::Supported => "#d9f2e2",
            ClaimStatus::Contradicted => "#fbdcd9",
            _ => "#fdf0cf",
        };
        let label = label(&format!("{} ({}) {}", claim.id, claim.status, claim.text), LINE_CHARACTERS);
        format!("{} [label={label}, fillcolor=\"{fill}\"]", quoted(&claim.id))
    }));
    lines.extend(graph.arcs.iter().map(|arc| {
        let (colour, style) =
            if arc.sign < 0 { (AGAINST, ", style=dashed, arrowhead=tee") } else { (FOR, "") };
        format!("{} -> {} [color=\"{colour}\"{style}]", quoted(&arc.from), quoted(&arc.to))
    }));
    format!(
        "digraph evidence {{\n{}}}\n",
        String::from_iter(lines.iter().map(|line| format!("    {line};\n")))
    )
}

/// Wraps a label, which Graphviz does not do.
fn label(text: &str, width: usize) -> String {
    let mut lines = Vec::<String>::new();
    for word in one_line(text).split(' ') {
        for piece in Vec::from_iter(word.chars()).chunks(width) {
            match lines.last_mut() {
                Some(line) if line.chars().count() + piece.len() < width => {
                    line.extend([&' '].into_iter().chain(piece))
                }
                _ => lines.push(piece.iter().collect()),
            }
        }
    }
    format!("\"{}\"", String::from_iter(lines.iter().map(|line| escaped(line) + "\\l")))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", escaped(text))
}

/// Graphviz reads entities, and sequences such as `\N`, even within quotes.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
