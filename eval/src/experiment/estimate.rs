//! What an experiment is likely to cost, before any call is made.

use std::collections::BTreeMap;

use corrobora_agents::config::{Approach, ResearchConfig};
use corrobora_agents::profile::Profile;
use corrobora_agents::prompts::{self, Task};
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT, Price};
use corrobora_runtime::model::Role;
use serde::Serialize;

use super::Variant;
use crate::datasets::questions::Question;

/// These figures are typical of runs on Wikipedia passages.
const TOKENS_PER_RESULT: usize = 140;
const TOKENS_PER_TRACE: usize = 200;
const REPLY_TOKENS: u64 = 60;
const SEARCHES: usize = 2;
const LARGE_SEARCHES: usize = 4;
/// A large model keeps more quotes, sees them all when it checks statements, and writes longer replies.
const LARGE_TOKENS_PER_TRACE: usize = 1000;
const LARGE_REPLY_TOKENS: u64 = 150;
const CLAIMS_PER_SEARCHER: usize = 2;
/// How many sources a claim, or a sentence of the answer, is checked against.
const CHECKS_PER_STATEMENT: usize = 1;
const TOKENS_PER_CHECK: usize = 80;
const SENTENCES_PER_PART: usize = 2;
const REPORT_SECTIONS: usize = 4;

/// A rough forecast for the remaining runs. It assumes that results are passages; whole pages cost several times more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// There is a run for each question, method and seed that has no result yet.
    pub runs: u64,
    /// How many runs have an answer, and only need it scored for a changed question or a new Judge.
    pub rescorings: u64,
    /// The number of model calls. A call that several runs share is counted once.
    pub model_calls: u64,
    /// The number of searches and visits.
    pub tool_calls: u64,
    /// The prompt and completion tokens.
    pub tokens: u64,
    /// The cost at the configured prices.
    pub cost: f64,
}

/// Runs that have the same stage share its calls, so it is counted once.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// A Searcher has a number, and the K of the plan that it follows. Without a plan its query is the question.
    Searcher(usize, Option<usize>, SearchMode),
    /// The Searcher with this number writes its own answer.
    Compose(usize),
    /// The Navigator builds the graph for this K.
    Graph(usize, SearchMode),
    Verification(usize, SearchMode),
    /// The variant at this index writes its answer, which is then scored.
    Answer(usize),
}

/// Whether Searchers have Readers, and whether they follow names.
type SearchMode = (bool, bool);

/// The tokens of each prompt's instructions and few-shot examples. A fine-tuned model's prompts are far shorter.
#[derive(Clone, Copy)]
struct FixedTokens {
    read: usize,
    label: usize,
    judge: usize,
    other: usize,
}

/// Each entry has a role, its number of calls, and the prompt tokens of one call.
type Calls = Vec<(Role, usize, usize)>;

/// `remaining` has an item for each question and seed, with the variants that it still needs. `rescorings` has the
/// question of each run that is only scored again.
pub fn estimate<'a>(
    base: &ResearchConfig,
    remaining: impl Iterator<Item = (&'a Question, Vec<Variant>)>,
    rescorings: &[&Question],
    is_judged: bool,
    price: impl Fn(Role) -> Price,
) -> Estimate {
    let mut estimate = Estimate { rescorings: rescorings.len() as u64, ..Estimate::default() };
    let mut cost = Cost::default();
    let mut add_calls = |role, count: usize, prompt_tokens: usize| {
        estimate.model_calls += count as u64;
        let reply_tokens =
            if base.roles[role].profile == Profile::Large { LARGE_REPLY_TOKENS } else { REPLY_TOKENS };
        cost += price(role).cost(count as u64 * prompt_tokens as u64, count as u64 * reply_tokens);
    };
    let [read, label, judge, other] =
        [Task::READ, Task::LABEL, Task::SCORE, Task::ACT].map(|task| prompts::fixed_tokens(base, task));
    let fixed = FixedTokens { read, label, judge, other };
    let judgements = |it: &Question| it.rubrics.len() + usize::from(is_judged && !it.answers.is_empty());
    for question in rescorings {
        add_calls(Role::Judge, judgements(question), fixed.judge + TOKENS_PER_TRACE);
    }
    for (question, variants) in remaining {
        let mut shared_stages = BTreeMap::new();
        for (index, variant) in variants.iter().enumerate() {
            shared_stages.extend(stages(&variant.apply_to(base, 0), fixed, index, judgements(question)));
        }
        for (searches, calls) in shared_stages.into_values() {
            estimate.tool_calls += searches as u64;
            for (role, count, prompt_tokens) in calls {
                add_calls(role, count, prompt_tokens.min(base.roles[role].context.tokens * 3 / 4));
            }
        }
        estimate.runs += variants.len() as u64;
    }
    Estimate { tokens: cost.tokens, cost: cost.nanos as f64 / NANOS_PER_UNIT, ..estimate }
}

/// Lists one run's stages, each with its number of searches and its model calls.
fn stages(
    config: &ResearchConfig,
    fixed: FixedTokens,
    variant_index: usize,
    judgements: usize,
) -> BTreeMap<Stage, (usize, Calls)> {
    let &ResearchConfig { approach, k, rounds, .. } = config;
    let has_readers = !config.without_readers;
    let mode = (has_readers, config.follow_names);
    let is_large = config.roles[Role::Searcher].profile == Profile::Large;
    let searches = if is_large { LARGE_SEARCHES } else { SEARCHES }.min(config.tool_calls_per_searcher);
    let result_tokens = TOKENS_PER_RESULT * config.results_per_search;
    let trace_tokens = match config.roles[Role::Reader].profile {
        _ if !has_readers => result_tokens,
        Profile::Large => LARGE_TOKENS_PER_TRACE,
        _ => TOKENS_PER_TRACE,
    };
    let view_tokens = |traces: usize| fixed.other + traces * trace_tokens;
    let search_calls = |count: usize| {
        let read_calls = (Role::Reader, count * usize::from(has_readers), fixed.read + result_tokens);
        vec![read_calls, (Role::Searcher, count, view_tokens(1))]
    };
    let check_calls = |role: Role, statements: usize| match config.roles[role].profile {
        Profile::Large => (role, statements.div_ceil(CLAIMS_PER_SEARCHER), view_tokens(k.min(4))),
        _ => (role, statements * CHECKS_PER_STATEMENT, fixed.label + TOKENS_PER_CHECK),
    };
    let observe_calls = |traces| {
        vec![
            (Role::Navigator, traces, view_tokens(1)),
            check_calls(Role::Navigator, traces * CLAIMS_PER_SEARCHER),
        ]
    };

    // A large Navigator plans every query, and a small one all but the first.
    let unplanned = usize::from(config.roles[Role::Navigator].profile == Profile::Small);
    let mut stages = BTreeMap::new();
    for number in (1..=k).filter(|_| approach != Approach::Rag) {
        let plan = (approach == Approach::Argus && number > unplanned).then_some(k);
        stages.insert(Stage::Searcher(number, plan, mode), (searches, search_calls(searches)));
        if config.writer_role() == Role::Searcher {
            stages.insert(Stage::Compose(number), (0, vec![(Role::Searcher, 1, view_tokens(1))]));
        }
    }
    if approach == Approach::Argus {
        let plan_calls = vec![(Role::Navigator, usize::from(k > unplanned), fixed.other)];
        stages.insert(Stage::Graph(k, mode), (0, [plan_calls, observe_calls(k)].concat()));
        if rounds > 0 {
            let verify_calls = vec![(Role::Navigator, rounds, view_tokens(k + 1))];
            let calls = [search_calls(rounds * searches), observe_calls(rounds), verify_calls].concat();
            stages.insert(Stage::Verification(k, mode), (rounds * searches, calls));
        }
    }
    let parts = if config.report { 2 + REPORT_SECTIONS } else { 1 };
    let write_tokens = if approach == Approach::Rag { fixed.other + result_tokens } else { view_tokens(k) };
    let citation_checks = 2 * parts * usize::from(config.check_citations);
    let calls = vec![
        (Role::Navigator, parts * usize::from(config.writer_role() == Role::Navigator), write_tokens),
        check_calls(config.writer_role(), parts * SENTENCES_PER_PART),
        (Role::Judge, judgements + citation_checks, fixed.judge + TOKENS_PER_TRACE),
    ];
    stages.insert(Stage::Answer(variant_index), (usize::from(approach == Approach::Rag), calls));
    stages
}
