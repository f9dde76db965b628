//! Decides whether quotes support a statement. Every arc of the graph, and every citation of an answer, comes from here.
//!
//! A large model is simply asked, in `weigh`. A small model's check has these steps:
//!
//! 1. A statement that is a quote, word for word, is supported with no call.
//! 2. The model is shown the statement and the closest quotes, and nothing else.
//! 3. Its "supported" stands only if the quotes hold the statement's dates and figures.
//! 4. If the model reports its probability and is unsure, the quotes must also hold the statement's names and most of
//!    each clause, and agree with it in negation. It is then asked a yes-or-no question, which small models answer
//!    better. The probability of "Yes" and the share of the statement's words in the quotes must together pass a
//!    threshold.
//! 5. If the closest quote has another value in place of one of the statement's, the model is asked about the statement
//!    with that value. Support for that one contradicts this one. Small models seldom see a contradiction unaided.

mod checker;
pub(crate) mod content;
pub(crate) mod grounding;
pub(crate) mod premise;
pub(crate) mod weigh;

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;

use crate::graph::ClaimStatus;
use crate::run_context::RunContext;
use checker::{ConfirmTask, Label, LabelTask, Pair};
pub(crate) use checker::{REPLY_TOKENS, StatusReply};
use content::{Content, Kind};
use premise::Premise;

/// A label that is less probable than this is a guess.
const SURE_PROBABILITY: f32 = 0.995;
/// A score is the log-odds of "Yes", plus this weight times the share of the statement's words that the quotes hold.
const COVERAGE_WEIGHT: f32 = 6.0;
/// The least score of a supported statement. It and the weight were set on labelled pairs: see `docs/measurements.md`.
const SUPPORT_THRESHOLD: f32 = 2.2;
/// A guess of "contradicted" is believed from this probability on, since small models lean away from that label.
const LIKELY_CONTRADICTED: f32 = 0.88;
/// Below the threshold, a statement is still likely if "supported" and "Yes" reach these two probabilities. They tell a
/// paraphrase from a statement with one word wrong. The default model leans to "supported" and "No" whatever it is shown.
const LIKELY_SUPPORTED: f32 = 0.88;
const LIKELY_YES: f32 = 0.02;
/// The least share of a statement's words that quotes hold if they bear on it.
const RELATED_COVERAGE: f32 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Supported,
    /// The model leans to supported, and no rule speaks against it.
    Likely,
    Contradicted,
    Unknown,
}

/// Returns scopes for `count` checks in parallel. A check is of use only if it can afford half a context.
pub(crate) fn split_budget(run: &RunContext, scope: &Scope, name: &str, count: usize) -> Vec<Scope> {
    let role = run.config.writer_role();
    scope.split_budget(name, count, scope.cost_of(role, run.config.roles[role].budgeted_tokens() / 2, 0))
}

/// Decides whether the premise's sources, taken together, support a statement. `statement` is `text`, parsed.
pub(crate) async fn check(
    run: &Arc<RunContext>,
    scope: &Scope,
    premise: &Premise,
    text: &str,
    statement: &Content,
) -> Result<Verdict, Failure> {
    if premise.states_verbatim(text) {
        return Ok(Verdict::Supported);
    }
    let (label, verdict) = label_and_weigh(run, scope, premise, text, statement).await?;
    if premise.lines.len() != 1 || verdict == Verdict::Contradicted {
        return Ok(verdict);
    }
    let Some(rival) = premise.rival(text, statement) else { return Ok(verdict) };
    let is_worth_asking = match rival.kind {
        // Two names are often both right, so only the model can tell that they conflict.
        Kind::Name => label.status == ClaimStatus::Contradicted,
        // A sure model that has seen the other figure and found no conflict is taken at its word.
        _ => is_guess(label) || label.status == ClaimStatus::Supported,
    };
    let rival_content = Content::of(&rival.statement);
    if is_worth_asking && may_support(premise, &rival_content) {
        let scope = &scope.child("rival");
        let (_, verdict) = label_and_weigh(run, scope, premise, &rival.statement, &rival_content).await?;
        if matches!(verdict, Verdict::Supported | Verdict::Likely) {
            return Ok(Verdict::Contradicted);
        }
    }
    Ok(if rival.kind == Kind::Name { verdict } else { Verdict::Unknown })
}

/// Whether a source that nobody cited for the statement is worth a call.
pub(crate) fn is_related(premise: &Premise, statement: &Content) -> bool {
    premise.shares_predicate(statement) && statement.coverage(&premise.terms) > RELATED_COVERAGE
}

/// Whether the rules alone find that the quotes bear on the statement and hold all its values.
pub(crate) fn may_support(premise: &Premise, statement: &Content) -> bool {
    premise.has_figures(statement)
        && premise.has_names(statement)
        && premise.shares_predicate(statement)
        && premise.agrees_in_negation(statement)
        && statement.coverage(&premise.terms) >= RELATED_COVERAGE
}

fn is_guess(label: Label) -> bool {
    label.probability.is_some_and(|probability| probability < SURE_PROBABILITY)
}

/// Takes steps 2 to 4 for one statement.
async fn label_and_weigh(
    run: &Arc<RunContext>,
    scope: &Scope,
    premise: &Premise,
    text: &str,
    statement: &Content,
) -> Result<(Label, Verdict), Failure> {
    let label = run.supervisor.run(scope, LabelTask(Pair::new(run, &premise.lines, text))).await?;
    if let Some(verdict) = verdict_by_rules(label, premise, text, statement) {
        return Ok((label, verdict));
    }
    let confirm = ConfirmTask(Pair::new(run, &premise.passages, text));
    let yes = run.supervisor.run(&scope.child("confirm"), confirm).await?.clamp(1e-4, 1.0 - 1e-4);
    let score = (yes / (1.0 - yes)).ln() + COVERAGE_WEIGHT * statement.coverage(&premise.terms);
    let verdict = if score >= SUPPORT_THRESHOLD {
        Verdict::Supported
    } else if label.probability >= Some(LIKELY_SUPPORTED) && yes >= LIKELY_YES {
        Verdict::Likely
    } else {
        Verdict::Unknown
    };
    Ok((label, verdict))
}

/// Returns `None` if the label is a guess of "supported" that no rule speaks against, and so needs confirming.
fn verdict_by_rules(label: Label, premise: &Premise, text: &str, statement: &Content) -> Option<Verdict> {
    if !is_guess(label) {
        return Some(match label.status {
            ClaimStatus::Supported if premise.has_figures(statement) => Verdict::Supported,
            ClaimStatus::Contradicted => Verdict::Contradicted,
            _ => Verdict::Unknown,
        });
    }
    if label.status == ClaimStatus::Contradicted && label.probability >= Some(LIKELY_CONTRADICTED) {
        let bears_on_it = premise.has_names(statement) && premise.shares_predicate(statement);
        return Some(if bears_on_it { Verdict::Contradicted } else { Verdict::Unknown });
    }
    // Clauses are tested one by one, since one that the quotes lack hardly lowers the coverage of a long statement.
    let is_plausible = label.status == ClaimStatus::Supported
        && may_support(premise, statement)
        && Content::of_clauses(text).all(|clause| clause.coverage(&premise.terms) > RELATED_COVERAGE);
    if is_plausible { None } else { Some(Verdict::Unknown) }
}
