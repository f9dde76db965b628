//! A graph of any size, cut to a token budget by relevance and status.

mod chains;

use std::collections::{BTreeMap, HashSet};

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::tokens;

use crate::graph::{ClaimStatus, Evidence, GraphBuilder, Node, Sign};
use crate::method::{ResearchConfig, ViewMode};
use crate::prompts::fitting;
use crate::text::source_label;
use crate::text::{joined, one_line};

/// Ids become enums in a schema, and servers limit those.
const MOST_IDS: usize = 120;
const IDS_PER_SIDE: usize = 4;
/// The two headings, and the line that says what was left out.
const FRAME_TOKENS: usize = 36;

pub(crate) struct View {
    pub text: String,
    pub evidence: Vec<usize>,
    pub claims: Vec<usize>,
}

pub(crate) fn of_graph(graph: &GraphBuilder, focus: &str, room: usize) -> View {
    in_detail(ViewMode::Full, false, graph, focus, room)
}

pub(crate) fn for_writing(method: &ResearchConfig, graph: &GraphBuilder, focus: &str, room: usize) -> View {
    in_detail(method.view, method.follow_names, graph, focus, room)
}

/// Each detail picks its claims and quotes alike, so that only their form differs.
fn in_detail(detail: ViewMode, is_chained: bool, graph: &GraphBuilder, focus: &str, room: usize) -> View {
    let room = room.saturating_sub(FRAME_TOKENS);
    let mut claim_room = room * 2 / 5;
    let mut left = room - claim_room;
    let lines = claims_in_order(graph, focus).into_iter().map(|claim| (claim, claim_line(graph, claim)));
    let claims: Vec<(usize, String)> =
        lines.take(MOST_IDS).filter(|(_, line)| fitting(&mut claim_room, line)).collect();
    left += claim_room;

    let linked = claims.iter().flat_map(|(claim, _)| {
        [Sign::For, Sign::Against]
            .into_iter()
            .flat_map(|sign| sources_of(graph, *claim, sign).take(IDS_PER_SIDE))
    });
    let ranked = Ranker::new(graph.evidence().iter().map(searchable)).order(focus);
    let mut seen = HashSet::new();
    let sources: Vec<usize> =
        linked.chain(ranked).filter(|&source| seen.insert(source)).take(MOST_IDS).collect();
    let wider_focus = joined(claims.iter().map(|(claim, _)| &graph.claims()[*claim].text), " ") + " " + focus;
    let (quotes, evidence) = quotes(graph, &sources, &wider_focus, &mut left);

    // The quotes come last, next to the question, since small models answer from what is nearest.
    let (claims, lines): (Vec<usize>, Vec<String>) = claims.into_iter().unzip();
    let is_chained = is_chained && detail != ViewMode::Text;
    let quotes = if is_chained { chained(graph, &evidence, &quotes, focus) } else { quotes };
    let mut text = match detail {
        ViewMode::Full => headed("Claims", &lines, &quotes),
        ViewMode::Bare => {
            headed("Claims", &Vec::from_iter(claims.iter().map(|&it| bare_line(graph, it))), &quotes)
        }
        ViewMode::Text => in_order_found(graph, &claims, &evidence, &quotes),
    };
    let left_out = (graph.evidence().len() - evidence.len(), graph.claims().len() - claims.len());
    if left_out != (0, 0) {
        text += &format!("(Left out for room: {} sources, {} claims.)", left_out.0, left_out.1);
    }
    View { text, evidence, claims }
}

/// The Searchers' answers in order for as long as there is room, and then all that they quoted.
pub(crate) fn of_traces(
    method: &ResearchConfig,
    graph: &GraphBuilder,
    answers: &[String],
    question: &str,
    room: usize,
) -> View {
    let room = room.saturating_sub(FRAME_TOKENS);
    let mut answer_room = room / 2;
    let lines = Vec::from_iter(answers.iter().take_while(|line| fitting(&mut answer_room, line)).cloned());
    let focus = format!("{} {question}", lines.join(" "));
    let mut sources = Ranker::new(graph.evidence().iter().map(searchable)).order(&focus);
    sources.truncate(MOST_IDS);
    let (quotes, evidence) = quotes(graph, &sources, &focus, &mut (room / 2 + answer_room));
    let quotes = if method.follow_names { chained(graph, &evidence, &quotes, question) } else { quotes };
    View { text: headed("Answers", &lines, &quotes), evidence, claims: Vec::new() }
}

/// `quotes` has a line for each of `evidence`.
fn chained(graph: &GraphBuilder, evidence: &[usize], quotes: &str, question: &str) -> String {
    let sources = Vec::from_iter(evidence.iter().map(|&source| &graph.evidence()[source]));
    let lines = Vec::from_iter(quotes.split_inclusive('\n'));
    chains::order(&sources, question).into_iter().map(|at| lines[at]).collect()
}

fn headed(heading: &str, lines: &[String], quotes: &str) -> String {
    let above = if lines.is_empty() { String::new() } else { format!("{heading}:\n{}\n", lines.join("\n")) };
    format!("{above}Evidence:\n{}", if quotes.is_empty() { "none\n" } else { quotes })
}

fn bare_line(graph: &GraphBuilder, claim: usize) -> String {
    let (node, mut linked) = (&graph.claims()[claim], graph.arcs_into(claim).map(|arc| arc.0).peekable());
    let standing = if node.status == ClaimStatus::Supported { "settled" } else { "open" };
    let links =
        linked.peek().is_some().then(|| format!("; see: {}", joined(linked.take(IDS_PER_SIDE), ", ")));
    format!("{} ({standing}{}): {}", node.id, links.unwrap_or_default(), node.text)
}

/// `quotes` has a line for each of `evidence`. A claim follows the evidence that there was when it was made.
fn in_order_found(graph: &GraphBuilder, claims: &[usize], evidence: &[usize], quotes: &str) -> String {
    let sources = evidence.iter().zip(quotes.lines()).map(|(&source, line)| ((source + 1, None), line));
    let claims = claims.iter().map(|&at| ((graph.evidence_before(at), Some(at)), &*graph.claims()[at].text));
    BTreeMap::from_iter(sources.chain(claims)).into_values().flat_map(|line| [line, "\n"]).collect()
}

/// Each status takes its turn, so that a thousand supported claims do not hide one dispute.
pub(crate) fn claims_in_order(graph: &GraphBuilder, focus: &str) -> Vec<usize> {
    let ranked = Ranker::new(graph.claims().iter().map(|claim| &claim.text)).order(focus);
    let (mut turns, mut covered) = ([0; ClaimStatus::ALL.len()], HashSet::new());
    let mut keyed = Vec::new();
    for claim in ranked {
        let status = graph.claims()[claim].status as usize;
        // A claim on sources that better claims already draw on is most likely a rewording.
        let new_sources =
            sources_of(graph, claim, Sign::For).filter(|&source| covered.insert((status, source))).count();
        keyed.push((new_sources == 0, turns[status], status, claim));
        turns[status] += 1;
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., claim)| claim).collect()
}

fn claim_line(graph: &GraphBuilder, claim: usize) -> String {
    let node = &graph.claims()[claim];
    let mut standing = node.status.to_string();
    for (sign, side) in [(Sign::For, "for"), (Sign::Against, "against")] {
        let nodes: Vec<Node> = graph.arcs_into(claim).filter(|arc| arc.1 == sign).map(|arc| arc.0).collect();
        if !nodes.is_empty() {
            standing += &format!("; {side}: {}", joined(nodes.iter().take(IDS_PER_SIDE), ", "));
        }
        if nodes.len() > IDS_PER_SIDE {
            standing += &format!(" and {} more", nodes.len() - IDS_PER_SIDE);
        }
    }
    format!("{} ({standing}): {}", node.id, node.text)
}

pub(crate) fn sources_of(
    graph: &GraphBuilder,
    claim: usize,
    wanted: Sign,
) -> impl Iterator<Item = usize> + '_ {
    graph.arcs_into(claim).filter_map(move |arc| match arc {
        (Node::Evidence(source), sign) if sign == wanted => Some(source),
        _ => None,
    })
}

pub(crate) fn searchable(evidence: &Evidence) -> String {
    format!("{} {}", evidence.title, evidence.quotes.join(" "))
}

/// A line for each source that fits, and which those are. Every source gives its best quote before
/// any gives its second.
pub(crate) fn quotes(
    graph: &GraphBuilder,
    sources: &[usize],
    focus: &str,
    room: &mut usize,
) -> (String, Vec<usize>) {
    let all = sources.iter().flat_map(|&source| graph.evidence()[source].quotes.iter());
    let mut scores = Ranker::new(all).scores(focus).into_iter();
    let mut wanted = Vec::new();
    for (rank, &source) in sources.iter().enumerate() {
        let mut best: Vec<(u32, usize)> =
            scores.by_ref().take(graph.evidence()[source].quotes.len()).zip(0..).collect();
        best.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        wanted.extend(best.into_iter().enumerate().map(|(turn, (_, quote))| (turn, rank, source, quote)));
    }
    wanted.sort_unstable();

    let label = |source: usize| source_label(&graph.evidence()[source].id, &graph.evidence()[source].title);
    let mut shown: BTreeMap<usize, BTreeMap<usize, String>> = BTreeMap::new();
    for (.., source, at) in wanted {
        let opening = if shown.contains_key(&source) { String::new() } else { label(source) };
        let mut quote = one_line(&graph.evidence()[source].quotes[at]);
        if shown.is_empty() {
            quote.truncate(tokens::clip(&quote, room.saturating_sub(tokens::estimate(&opening) + 1)).len());
        }
        if fitting(room, &(opening + &quote)) {
            shown.entry(source).or_default().insert(at, quote);
        }
    }
    let lines =
        shown.iter().map(|(&source, quotes)| format!("{} {}\n", label(source), joined(quotes.values(), " ")));
    (lines.collect(), shown.into_keys().collect())
}
