//! An outcome in CommonMark.

use super::answer::{self, Block};
use super::parts::{claims_in_doubt_first, link, one_line, quotes, sources, title};
use crate::{Claim, Evidence, Outcome, Status};

/// The characters that Markdown treats as markup, including those that GitHub's tables, strike-through and formulas use.
const MARKUP: &str = "\\`*_[]<>&#|~$";

pub(super) fn document(outcome: &Outcome) -> String {
    let mut parts = vec![format!("# {}", plain(&outcome.question))];
    parts.extend(
        (outcome.status != Status::Complete)
            .then(|| "*This answer is partial; the warnings say why.*".into()),
    );
    let short = plain(&outcome.answer.short);
    parts.extend((!short.is_empty()).then(|| format!("**{short}**")));
    parts.extend(answer::blocks(&outcome.answer).iter().map(block));

    let mut section = |heading: &str, items: Vec<String>, gap: &str| {
        parts.extend((!items.is_empty()).then(|| format!("## {heading}\n\n{}", items.join(gap))));
    };
    let (cited, others) = sources(outcome);
    section(
        "Warnings",
        outcome.warnings.iter().map(|it| format!("- {}", opening(&plain(it)))).collect(),
        "\n",
    );
    section("Cited sources", cited.into_iter().map(source).collect(), "\n\n");
    section(
        "Claims",
        claims_in_doubt_first(outcome).into_iter().map(|it| claim(it, outcome)).collect(),
        "\n",
    );
    section("Other sources", others.into_iter().map(source).collect(), "\n\n");
    format!("{}\n\nCorrobora run {}\n", parts.join("\n\n"), plain(&outcome.run_id))
}

fn block(Block { is_heading, runs }: &Block) -> String {
    let cited = |id: &str| format!("\\[{}\\]", plain(id));
    let text =
        runs.iter().map(|run| escaped(&run.text, MARKUP) + &run.citation.map(cited).unwrap_or_default());
    let text: String = text.collect();
    if *is_heading { format!("## {text}") } else { opening(&text) }
}

fn source(source: &Evidence) -> String {
    let (id, title) = (plain(&source.id), plain(&title(source)));
    let heading = match link(source) {
        Some(url) => format!("**{id}** [{title}](<{}>)", escaped(url.as_str(), "\\<>&")),
        None => format!("**{id}** {title} ({})", plain(&source.url)),
    };
    quotes(source).fold(heading, |text, (quote, place)| {
        let place = place.map(|place| format!(" *({})*", plain(&place))).unwrap_or_default();
        format!("{text}\n\n> {}{place}", opening(&plain(&quote)))
    })
}

fn claim(claim: &Claim, outcome: &Outcome) -> String {
    let sides = [(1, "for"), (-1, "against")].map(|(sign, side)| {
        let arcs = outcome.graph.arcs.iter().filter(|arc| arc.to == claim.id && arc.sign == sign);
        let ids = Vec::from_iter(arcs.map(|arc| plain(&arc.from)));
        if ids.is_empty() { String::new() } else { format!("; {side}: {}", ids.join(", ")) }
    });
    format!("- **{}** ({}{}) {}", plain(&claim.id), claim.status, sides.concat(), plain(&claim.text))
}

fn plain(text: &str) -> String {
    escaped(&one_line(text), MARKUP)
}

fn escaped(text: &str, special: &str) -> String {
    text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
}

/// At the start of a line, `-`, `+` and `1901.` would open a list.
fn opening(text: &str) -> String {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let marks = if number.is_empty() { ['-', '+'] } else { ['.', ')'] };
    if rest.starts_with(marks) { format!("{number}\\{rest}") } else { text.to_owned() }
}
