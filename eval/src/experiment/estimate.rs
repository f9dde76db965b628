//! What an experiment is likely to cost, before any call is made.

use std::collections::BTreeMap;

use corrobora_agents::method::{Approach, ResearchConfig};
use corrobora_agents::prompts::Task;
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT, Price};
use corrobora_runtime::model::Role;
use serde::Serialize;

use super::Variant;
use crate::questions::Question;

/// Typical of runs on Wikipedia's passages.
const TOKENS_PER_RESULT: usize = 140;
const TOKENS_PER_TRACE: usize = 200;
const REPLY_TOKENS: u64 = 60;
const SEARCHES: usize = 2;
const CLAIMS_PER_SEARCHER: usize = 2;
/// The sources that a claim, or a sentence of the answer, is checked against.
const CHECKS_PER_STATEMENT: usize = 1;
const TOKENS_PER_CHECK: usize = 80;
const SENTENCES_PER_PART: usize = 2;
const REPORT_SECTIONS: usize = 4;

/// A rough forecast for the runs that are left. It takes results to be passages; whole pages cost several times as much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// One for each question, method and seed that has no result yet.
    pub runs: u64,
    /// Those that have their answer, and only need it scored for a changed question or a new Judge.
    pub rescorings: u64,
    /// Without those that runs share.
    pub model_calls: u64,
    /// Searches and visits.
    pub tool_calls: u64,
    /// Of prompts and completions.
    pub tokens: u64,
    /// Money, at the configured prices.
    pub cost: f64,
}

/// Runs that have the same piece of work share it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    /// The first has the question in every method. The others have it too, unless they follow a plan for this K.
    Searcher {
        number: usize,
        plan: Option<usize>,
        manner: Manner,
    },
    Compose(usize),
    Graph {
        k: usize,
        manner: Manner,
    },
    Verification {
        k: usize,
        manner: Manner,
    },
    /// Of the run at this position.
    Answer(usize),
}

/// Whether Searchers have Readers, and whether they follow names.
type Manner = (bool, bool);

/// The tokens of a prompt's instructions and examples. A tuned model's are far shorter.
#[derive(Clone, Copy)]
struct Frames {
    read: usize,
    label: usize,
    judge: usize,
    other: usize,
}

/// So many calls of a role, each with a prompt of this size.
type Calls = Vec<(Role, usize, usize)>;

/// `left` has each question and seed with the variants that it still needs, and `rescorings` the question of each run
/// that is only scored again.
pub fn estimate<'a>(
    base: &ResearchConfig,
    left: impl Iterator<Item = (&'a Question, Vec<Variant>)>,
    rescorings: &[&Question],
    is_judged: bool,
    price: impl Fn(Role) -> Price,
) -> Estimate {
    let (mut estimate, mut cost) = (Estimate::default(), Cost::default());
    let frame = |task| base.prompts.fixed_tokens(task, base.context_tokens);
    let frames = Frames {
        read: frame(Task::READ),
        label: frame(Task::LABEL),
        judge: frame(Task::SCORE),
        other: frame(Task::ACT),
    };
    let rulings_on =
        |question: &Question| question.rubrics.len() + usize::from(is_judged && !question.answers.is_empty());
    for question in rescorings {
        let count = rulings_on(question) as u64;
        estimate.rescorings += 1;
        estimate.model_calls += count;
        cost +=
            price(Role::Judge).cost(count * (frames.judge + TOKENS_PER_TRACE) as u64, count * REPLY_TOKENS);
    }
    for (question, variants) in left {
        let rulings = rulings_on(question);
        let pieces = variants
            .iter()
            .enumerate()
            .flat_map(|(at, it)| pieces(&it.applied_to(base, 0), frames, at, rulings));
        for (searches, calls) in BTreeMap::from_iter(pieces).into_values() {
            estimate.tool_calls += searches as u64;
            for (role, count, tokens) in calls {
                let (count, tokens) = (count as u64, tokens.min(base.context_tokens * 3 / 4) as u64);
                estimate.model_calls += count;
                cost += price(role).cost(count * tokens, count * REPLY_TOKENS);
            }
        }
        estimate.runs += variants.len() as u64;
    }
    Estimate { tokens: cost.tokens, cost: cost.nanos as f64 / NANOS_PER_UNIT, ..estimate }
}

/// Each with its searches and its calls.
fn pieces(
    method: &ResearchConfig,
    frames: Frames,
    position: usize,
    rulings: usize,
) -> Vec<(Piece, (usize, Calls))> {
    let &ResearchConfig { approach, k, rounds, .. } = method;
    let (reads, searches) = (!method.without_readers, SEARCHES.min(method.tool_calls_per_searcher));
    let manner = (reads, method.follow_names);
    let results = TOKENS_PER_RESULT * method.results_per_search;
    let viewing = |traces: usize| frames.other + traces * if reads { TOKENS_PER_TRACE } else { results };
    let searching = |count: usize| {
        vec![
            (Role::Reader, count * usize::from(reads), frames.read + results),
            (Role::Searcher, count, viewing(1)),
        ]
    };
    let checking =
        |role, statements| (role, statements * CHECKS_PER_STATEMENT, frames.label + TOKENS_PER_CHECK);
    let weighing = |traces| {
        vec![(Role::Navigator, traces, viewing(1)), checking(Role::Navigator, traces * CLAIMS_PER_SEARCHER)]
    };

    let mut pieces = Vec::new();
    for number in (1..=k).filter(|_| approach != Approach::Rag) {
        let plan = Some(k).filter(|_| approach == Approach::Argus && number > 1);
        pieces.push((Piece::Searcher { number, plan, manner }, (searches, searching(searches))));
        if method.author() == Role::Searcher {
            pieces.push((Piece::Compose(number), (0, vec![(Role::Searcher, 1, viewing(1))])));
        }
    }
    if approach == Approach::Argus {
        let planning = (Role::Navigator, usize::from(k > 1), frames.other);
        pieces.push((Piece::Graph { k, manner }, (0, [vec![planning], weighing(k)].concat())));
        if rounds > 0 {
            let calls = [
                searching(rounds * searches),
                weighing(rounds),
                vec![(Role::Navigator, rounds, viewing(k + 1))],
            ];
            pieces.push((Piece::Verification { k, manner }, (rounds * searches, calls.concat())));
        }
    }
    let parts = if method.report { 2 + REPORT_SECTIONS } else { 1 };
    let shown = if approach == Approach::Rag { frames.other + results } else { viewing(k) };
    let writing = (Role::Navigator, parts * usize::from(method.author() == Role::Navigator), shown);
    let judging = (
        Role::Judge,
        rulings + 2 * parts * usize::from(method.check_citations),
        frames.judge + TOKENS_PER_TRACE,
    );
    let calls = vec![writing, checking(method.author(), parts * SENTENCES_PER_PART), judging];
    pieces.push((Piece::Answer(position), (usize::from(approach == Approach::Rag), calls)));
    pieces
}
