//! Formats results for the terminal.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use console::style;
use corrobora::{Check, ClaimStatus, Document, Graph, Outcome, RoleProfile, RoleUsage, RunSummary, Status};

use super::flags::name_flags;

/// A longer list ends with a count of the rest, which `--json` shows.
const MAX_LISTED: usize = 12;
const MAX_SOURCES_PER_SIDE: usize = 3;
const QUESTION_WIDTH: usize = 70;

/// Puts untrusted text on one line, without the characters that could control the terminal. Its indentation stays.
/// Stripping ANSI sequences would not be enough, since that leaves carriage returns and bidirectional overrides.
pub fn sanitize(text: &str) -> String {
    let indentation = &text[..text.len() - text.trim_start_matches(' ').len()];
    let words = text.split(|c: char| c.is_whitespace() || is_control(c)).filter(|word| !word.is_empty());
    indentation.to_owned() + &Vec::from_iter(words).join(" ")
}

/// Returns true for control characters, including those that change the direction of text.
fn is_control(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// Formats an error or a warning from the library.
pub fn diagnostic(message: &str) -> String {
    sanitize(&name_flags(message))
}

pub fn path(path: &Path) -> String {
    sanitize(&path.to_string_lossy())
}

/// Line breaks, tabs and page breaks stay, so that a quote can be found in the text.
pub fn document(document: &Document) -> String {
    document.text.replace(|c| is_control(c) && !matches!(c, '\n' | '\t' | '\u{c}'), " ")
}

/// Models without prices cost nothing, and then the cost is not mentioned.
pub fn cost_note(cost: f64) -> String {
    if cost > 0.0 { format!(", cost {cost:.4}") } else { String::new() }
}

fn place_note(place: Option<String>) -> String {
    place.map(|place| format!(" ({})", sanitize(&place))).unwrap_or_default()
}

pub fn pluralize<N: Display + PartialEq + From<u8>>(count: N, noun: &str) -> String {
    format!("{count} {noun}{}", if count == N::from(1) { "" } else { "s" })
}

fn section(heading: &str, lines: Vec<String>, limit: usize) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let mut text = format!("\n{}\n", style(heading).bold());
    text.extend(lines.iter().take(limit).map(|line| format!("  {line}\n")));
    if lines.len() > limit {
        text += &format!("  and {} more, which --json shows\n", lines.len() - limit);
    }
    text
}

pub fn outcome(outcome: &Outcome) -> String {
    let Outcome { answer, graph, warnings, .. } = outcome;
    let mut text = String::new();
    if outcome.status != Status::Complete {
        text += &format!("{}\n\n", style("This answer is partial; the warnings below say why.").yellow());
    }
    if !answer.short.is_empty() {
        text += &format!("{}\n\n", style(sanitize(&answer.short)).bold());
    }
    text.extend(answer.text.lines().map(|line| sanitize(line) + "\n"));

    let mut sources = Vec::new();
    for source in graph.evidence.iter().filter(|source| answer.citations.contains(&source.id)) {
        let copy =
            source.copy_of.as_ref().map(|id| format!(", a copy of {}", sanitize(id))).unwrap_or_default();
        let date = source.published.as_ref().map(|date| format!(" ({})", sanitize(date))).unwrap_or_default();
        sources.push(format!("[{}] {}{date}{copy}", source.id, sanitize(&source.title)));
        sources.push(format!("     {}", style(sanitize(&source.url)).dim()));
        let mut last_header = None;
        for (index, quote) in source.quotes.iter().enumerate() {
            let header = source.headers.get(index).and_then(Option::as_ref);
            if let Some(header) = header.filter(|&header| last_header.replace(header) != Some(header)) {
                sources.push(format!("       {}", style(sanitize(header)).dim()));
            }
            sources.push(format!("     > {}{}", sanitize(quote), place_note(source.place_of(index))));
        }
    }
    text += &section("Sources", sources, usize::MAX);
    text += &section("Contradicted", claims_with_status(graph, ClaimStatus::Contradicted), MAX_LISTED);
    text += &section("Unverified", claims_with_status(graph, ClaimStatus::Unverified), MAX_LISTED);
    text += &section("Warnings", warnings.iter().map(|warning| diagnostic(warning)).collect(), MAX_LISTED);
    text + &format!("\n{}\n", style(footer(outcome)).dim())
}

fn claims_with_status(graph: &Graph, status: ClaimStatus) -> Vec<String> {
    let mut entries = Vec::new();
    for claim in graph.claims.iter().filter(|claim| claim.status == status) {
        let mut entry = format!("{} {}", claim.id, sanitize(&claim.text));
        for (sign, side) in [(1, "for"), (-1, "against")] {
            let arcs = graph.arcs.iter().filter(|arc| arc.to == claim.id && arc.sign == sign);
            let sources = arcs.filter_map(|arc| graph.evidence.iter().find(|source| source.id == arc.from));
            for source in sources.take(MAX_SOURCES_PER_SIDE) {
                let url = style(sanitize(&source.url)).dim();
                entry += &format!("\n     {side}: [{}] {} {url}", source.id, sanitize(&source.title));
            }
        }
        entries.push(entry);
    }
    entries
}

/// Names the profile and the context once if all roles share them, and otherwise for each role.
fn profile_note(profiles: &BTreeMap<String, RoleProfile>) -> String {
    let describe =
        |it: &RoleProfile| format!("{} profile with {} tokens of context", it.profile, it.context_tokens);
    match profiles.values().next() {
        None => String::new(),
        Some(first) if profiles.values().all(|other| other == first) => format!("; {}", describe(first)),
        Some(_) => profiles.iter().map(|(role, it)| format!("; {role}: {}", describe(it))).collect(),
    }
}

fn footer(Outcome { run_id, graph, usage, profiles, .. }: &Outcome) -> String {
    let profiles = profile_note(profiles);
    let cost = cost_note(usage.cost);
    format!(
        "Run {run_id}: {}, {}, {}, {}, {}{cost}{profiles}",
        pluralize(graph.evidence.len(), "source"),
        pluralize(graph.claims.len(), "claim"),
        pluralize(usage.model_calls, "model call"),
        pluralize(usage.tool_calls, "tool call"),
        pluralize(usage.prompt_tokens.saturating_add(usage.completion_tokens), "token"),
    )
}

pub fn outcome_with_roles(run: &Outcome) -> String {
    let heading =
        "Role       Model calls  Tool calls  Prompt tokens  Completion tokens        Cost  Call seconds";
    let question = sanitize(&run.question);
    let mut text = format!("Question: {question}\n\n{}\n{}\n", outcome(run), style(heading).bold());
    for (role, usage) in &run.usage.roles {
        let RoleUsage { model_calls, tool_calls, prompt_tokens, completion_tokens, cost, seconds, .. } =
            usage;
        text += &format!("{role:<9} {model_calls:>12} {tool_calls:>11} {prompt_tokens:>14} ");
        text += &format!("{completion_tokens:>18} {cost:>11.4} {seconds:>13.1}\n");
    }
    text
}

pub fn runs(runs: &[RunSummary]) -> String {
    let row = |run: &RunSummary| {
        let started = humantime::format_rfc3339_seconds(run.started);
        let question = sanitize(&run.question);
        let question = console::truncate_str(&question, QUESTION_WIDTH, "…");
        format!("{}  {started}  {:<11}  {question}\n", run.run_id, run.status)
    };
    if runs.is_empty() { "There are no runs yet.".into() } else { runs.iter().map(row).collect() }
}

pub fn passages(passages: &[Document]) -> String {
    let mut text = String::new();
    for (passage, rank) in passages.iter().zip(1..) {
        let page = passage.page.map(|page| format!("p. {page}"));
        let place = place_note(page) + &place_note(passage.location_at(0).map(ToString::to_string));
        text += &format!("{rank}. {}{place}\n", style(sanitize(&passage.title)).bold());
        text += &format!("   {}\n   {}\n", style(sanitize(&passage.url)).dim(), sanitize(&passage.text));
        if let Some(caveat) = &passage.caveat {
            text += &format!("   Note: {}\n", diagnostic(caveat));
        }
        text += "\n";
    }
    if passages.is_empty() { "Nothing was found.".into() } else { text }
}

pub fn speeds(speeds: &corrobora::Speeds) -> String {
    let rows = [
        ("Reading a prompt", speeds.prefill),
        ("Writing one reply", speeds.decode_1),
        ("Writing eight", speeds.decode_8),
        ("Training", speeds.train),
    ];
    let rows = rows.map(|(work, rate)| format!("{work:<18}{rate:>9.1} tokens a second\n"));
    format!("{}\n{}\n\n{}", sanitize(&speeds.model), sanitize(&speeds.device), rows.concat())
}

pub fn checks(checks: &[Check]) -> String {
    let row = |check: &Check| {
        let result = if check.ok { style("ok").green() } else { style("FAILED").red() };
        format!("{result:<6} {:<10} {}\n", check.subject, diagnostic(&check.detail))
    };
    checks.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_cannot_move_the_cursor_or_start_a_line() {
        assert_eq!(sanitize("  red\u{1b}[31m\r\nSources\u{9b}2J\u{202e}"), "  red [31m Sources 2J");
    }
}
