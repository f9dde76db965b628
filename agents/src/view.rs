//! Shows a graph of any size to a model, cut to a token budget by relevance and status.

mod chains;

use std::collections::{BTreeMap, HashSet};

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::schema::Schema;

use crate::config::{ResearchConfig, ViewMode};
use crate::graph::{ClaimStatus, GraphBuilder, Node, Sign};
use crate::profile::Profile;
use crate::room::Room;
use crate::source_text::join_quotes;
use crate::text::{join, one_line};

/// The tokens of the two headings, and of the line that says what was left out.
const FRAME_TOKENS: usize = 36;

pub(crate) struct View {
    pub text: String,
    pub evidence: Vec<usize>,
    pub claims: Vec<usize>,
}

pub(crate) fn of_graph(graph: &GraphBuilder, focus: &str, room: Room) -> View {
    render(ViewMode::Full, false, graph, focus, room)
}

pub(crate) fn for_writing(config: &ResearchConfig, graph: &GraphBuilder, focus: &str, room: Room) -> View {
    render(config.view, config.follow_names, graph, focus, room)
}

/// Every mode picks the same claims and quotes, so that only their form differs.
fn render(mode: ViewMode, orders_by_links: bool, graph: &GraphBuilder, focus: &str, room: Room) -> View {
    let room = room.less(FRAME_TOKENS);
    let limits = room.profile.limits();
    let mut claim_room = room.of(room.tokens * 2 / 5);
    let quote_tokens = room.tokens - claim_room.tokens;
    let lines = claims_in_order(graph, focus)
        .into_iter()
        .map(|claim| (claim, claim_line(graph, claim, limits.ids_per_list)));
    let mut claims: Vec<(usize, String)> =
        lines.take(limits.view_ids).filter(|(_, line)| claim_room.take(line)).collect();
    let left = room.of(quote_tokens + claim_room.tokens);

    let side = |claim, sign| graph.sources_of(claim, sign).take(limits.ids_per_list);
    let linked =
        claims.iter().flat_map(|&(claim, _)| side(claim, Sign::For).chain(side(claim, Sign::Against)));
    let ranked = graph.ranker().order(focus);
    let mut seen = HashSet::new();
    let sources =
        Vec::from_iter(linked.chain(ranked).filter(|&source| seen.insert(source)).take(limits.view_ids));
    let wider_focus = join(claims.iter().map(|(claim, _)| &graph.claims()[*claim].text), " ") + " " + focus;
    let (quotes, evidence) = quotes(graph, &sources, &wider_focus, left);

    if room.profile == Profile::Large {
        // A view that leaves nothing out is then the same for any focus, and a server's prefix cache can hold it.
        claims.sort_unstable();
    }
    // The quotes come last, next to the question, since small models answer from what is nearest.
    let (claims, lines): (Vec<usize>, Vec<String>) = claims.into_iter().unzip();
    let orders_by_links = orders_by_links && mode != ViewMode::Text;
    let quotes = if orders_by_links { best_pair_last(graph, &evidence, &quotes, focus) } else { quotes };
    let mut text = match mode {
        ViewMode::Full => with_headings("Claims", &lines, &quotes),
        ViewMode::Bare => with_headings(
            "Claims",
            &Vec::from_iter(claims.iter().map(|&claim| bare_line(graph, claim, limits.ids_per_list))),
            &quotes,
        ),
        ViewMode::Text => in_order_found(graph, &claims, &evidence, &quotes),
    };
    let left_out = (graph.evidence().len() - evidence.len(), graph.claims().len() - claims.len());
    if left_out != (0, 0) {
        text += &format!("(Left out for room: {} sources, {} claims.)", left_out.0, left_out.1);
    }
    View { text, evidence, claims }
}

/// Shows the Searchers' answers in order for as long as there is room, and then what they quoted.
pub(crate) fn of_traces(
    config: &ResearchConfig,
    graph: &GraphBuilder,
    answers: &[String],
    question: &str,
    room: Room,
) -> View {
    let room = room.less(FRAME_TOKENS);
    let mut answer_room = room.divided_by(2);
    let lines = Vec::from_iter(answers.iter().take_while(|line| answer_room.take(line)).cloned());
    let focus = format!("{} {question}", lines.join(" "));
    let mut sources = graph.ranker().order(&focus);
    sources.truncate(room.profile.limits().view_ids);
    let (quotes, evidence) = quotes(graph, &sources, &focus, room.of(room.tokens / 2 + answer_room.tokens));
    let quotes =
        if config.follow_names { best_pair_last(graph, &evidence, &quotes, question) } else { quotes };
    View { text: with_headings("Answers", &lines, &quotes), evidence, claims: Vec::new() }
}

/// Reorders `quotes`, which has a line for each of `evidence`, so that the best pair of sources comes last.
fn best_pair_last(graph: &GraphBuilder, evidence: &[usize], quotes: &str, question: &str) -> String {
    let lines = Vec::from_iter(quotes.split_inclusive('\n'));
    let sources = Vec::from_iter(evidence.iter().map(|&source| &graph.evidence()[source]));
    chains::order(&sources, question).into_iter().map(|index| lines[index]).collect()
}

fn with_headings(heading: &str, lines: &[String], quotes: &str) -> String {
    let above = if lines.is_empty() { String::new() } else { format!("{heading}:\n{}\n", lines.join("\n")) };
    format!("{above}Evidence:\n{}", if quotes.is_empty() { "none\n" } else { quotes })
}

fn bare_line(graph: &GraphBuilder, claim: usize, max_ids: usize) -> String {
    let node = &graph.claims()[claim];
    let summary = if node.status == ClaimStatus::Supported { "settled" } else { "open" };
    let linked = join(graph.arcs_into(claim).map(|(from, _)| from).take(max_ids), ", ");
    let links = if linked.is_empty() { linked } else { format!("; see: {linked}") };
    format!("{} ({summary}{links}): {}", node.id, node.text)
}

/// `quotes` has a line for each of `evidence`. A claim follows the evidence that there was when it was made.
fn in_order_found(graph: &GraphBuilder, claims: &[usize], evidence: &[usize], quotes: &str) -> String {
    let sources = evidence.iter().zip(quotes.lines()).map(|(&source, line)| ((source + 1, None), line));
    let claims = claims.iter().map(|&id| ((graph.evidence_before(id), Some(id)), &*graph.claims()[id].text));
    BTreeMap::from_iter(sources.chain(claims)).into_values().flat_map(|line| [line, "\n"]).collect()
}

/// Ranks the claims. The statuses take turns, so that a thousand supported claims do not hide one dispute.
pub(crate) fn claims_in_order(graph: &GraphBuilder, focus: &str) -> Vec<usize> {
    let ranked = Ranker::new(graph.claims().iter().map(|claim| &claim.text)).order(focus);
    let mut turns = [0; ClaimStatus::ALL.len()];
    let mut covered = HashSet::new();
    let mut keyed = Vec::new();
    for claim in ranked {
        let status = graph.claims()[claim].status as usize;
        // A claim on sources that better claims already draw on is most likely a rewording.
        let new_sources =
            graph.sources_of(claim, Sign::For).filter(|&source| covered.insert((status, source))).count();
        keyed.push((new_sources == 0, turns[status], status, claim));
        turns[status] += 1;
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., claim)| claim).collect()
}

fn claim_line(graph: &GraphBuilder, claim: usize, max_ids: usize) -> String {
    let node = &graph.claims()[claim];
    let mut summary = node.status.to_string();
    summary.extend(node.confidence.map(|confidence| format!(", {confidence} confidence")));
    for (sign, side) in [(Sign::For, "for"), (Sign::Against, "against")] {
        let nodes: Vec<Node> = graph.arcs_into(claim).filter(|arc| arc.1 == sign).map(|arc| arc.0).collect();
        if !nodes.is_empty() {
            summary += &format!("; {side}: {}", join(nodes.iter().take(max_ids), ", "));
        }
        if nodes.len() > max_ids {
            summary += &format!(" and {} more", nodes.len() - max_ids);
        }
    }
    format!("{} ({summary}): {}", node.id, node.text)
}

/// Returns a line for each source that fits in `room`, and which sources those are. Every source gives its best quote
/// before any gives its second.
pub(crate) fn quotes(
    graph: &GraphBuilder,
    sources: &[usize],
    focus: &str,
    mut room: Room,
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

    let evidence = graph.evidence();
    let label = move |source: usize| evidence[source].label(room);
    let mut shown: BTreeMap<usize, BTreeMap<usize, (Option<&str>, String)>> = BTreeMap::new();
    let mut shown_headers = HashSet::new();
    for (.., source, index) in wanted {
        let (header, quote) = evidence[source].quote(index);
        let mut prefix = if shown.contains_key(&source) { String::new() } else { label(source) };
        prefix +=
            &join_quotes(room.profile, [(header.filter(|_| !shown_headers.contains(&(source, header))), "")]);
        let mut quote = one_line(quote);
        if shown.is_empty() {
            quote.truncate(room.less(room.rates.estimate(&prefix) + 1).clip(&quote).len());
        }
        if room.take(&(prefix + &quote)) {
            shown_headers.insert((source, header));
            shown.entry(source).or_default().insert(index, (header, quote));
        }
    }
    let lines = shown.iter().map(|(&source, quotes)| {
        format!(
            "{} {}\n",
            label(source),
            join_quotes(room.profile, quotes.values().map(|(header, quote)| (*header, &**quote)))
        )
    });
    (lines.collect(), shown.into_keys().collect())
}

/// Returns the schema of a list of up to `limit` of the sources that a view shows.
pub(crate) fn id_list(shown: &[usize], limit: usize) -> Schema {
    // An enum must not be empty.
    let id = if shown.is_empty() {
        Schema::Text(8)
    } else {
        Schema::choice(shown.iter().copied().map(Node::Evidence))
    };
    Schema::list(id, 0, shown.len().min(limit))
}
