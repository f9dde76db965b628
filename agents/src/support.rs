//! Decides whether quotes support a statement. Every arc of the graph, and every citation of an answer, comes from here.
//!
//! 1. A statement that is a quote, word for word, is supported with no call.
//! 2. The model is shown the statement and the closest quotes, and nothing else.
//! 3. Its "supported" stands only if the quotes hold the statement's dates and figures.
//! 4. If the model tells its probability and is unsure, the quotes must also hold the statement's names and most of
//!    each clause, and agree with it in negation. It is then asked a yes-or-no question, which small models answer
//!    better. The probability of "Yes" and the share of the statement's words in the quotes must together pass a
//!    threshold.
//! 5. If the closest quote has another value in place of one of the statement's, the model is asked about the statement
//!    with that value. Support for that one contradicts this one. Small models seldom see a contradiction unaided.

mod checker;
pub(crate) mod content;
pub(crate) mod grounding;
pub(crate) mod premise;

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;

use crate::graph::{ClaimStatus, Evidence};
use crate::run_context::RunContext;
use checker::Label;
use content::{Content, Kind};
use premise::Premise;

/// A label that is less probable than this is a guess.
const SURE_PROBABILITY: f32 = 0.995;
/// A score is the log-odds of "Yes", plus the share of the statement's words in the quotes times this.
const COVERAGE_WEIGHT: f32 = 6.0;
/// This and the weight were set on labelled pairs, as `docs/measurements.md` describes.
const SUPPORT_THRESHOLD: f32 = 2.2;
/// Below the threshold, these two probabilities tell a paraphrase from a statement with one word wrong. The default model
/// leans to "supported" and to "No" whatever it is shown.
const LIKELY_LABEL: f32 = 0.88;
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

/// Whether these sources, taken together, support the statement.
pub(crate) async fn check(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    sources: &[&Evidence],
    text: &str,
) -> Result<Verdict, Failure> {
    let statement = Content::of(text);
    let premise = Premise::new(sources, &statement);
    if premise.states_verbatim(text) {
        return Ok(Verdict::Supported);
    }
    let label = checker::label(run_context, scope, &premise, text).await?;
    let verdict = weigh(run_context, scope, label, &premise, text).await?;
    let rival = premise.rival(text, &statement).filter(|_| sources.len() == 1);
    let Some(rival) = rival.filter(|_| verdict != Verdict::Contradicted) else { return Ok(verdict) };
    let is_worth_asking = match rival.kind {
        // Two names are often both right, so only the model can tell that they conflict.
        Kind::Name => label.status == ClaimStatus::Contradicted,
        // A sure model that has seen the other figure and found no conflict is taken at its word.
        _ => is_guess(label) || label.status == ClaimStatus::Supported,
    };
    if is_worth_asking && may_support(&premise, &Content::of(&rival.statement)) {
        let scope = &scope.child("rival");
        let label = checker::label(run_context, scope, &premise, &rival.statement).await?;
        let verdict = weigh(run_context, scope, label, &premise, &rival.statement).await?;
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

async fn weigh(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    label: Label,
    premise: &Premise,
    text: &str,
) -> Result<Verdict, Failure> {
    let statement = &Content::of(text);
    if !is_guess(label) {
        return Ok(match label.status {
            ClaimStatus::Supported if premise.has_figures(statement) => Verdict::Supported,
            ClaimStatus::Contradicted => Verdict::Contradicted,
            _ => Verdict::Unknown,
        });
    }
    // Small models lean away from this label, so it takes less to believe it.
    if label.status == ClaimStatus::Contradicted && label.probability >= Some(LIKELY_LABEL) {
        let bears_on_it = premise.has_names(statement) && premise.shares_predicate(statement);
        return Ok(if bears_on_it { Verdict::Contradicted } else { Verdict::Unknown });
    }
    // One clause that the quotes lack hardly lowers the coverage of a long statement.
    let is_covered = |clause: Content| clause.coverage(&premise.terms) > RELATED_COVERAGE;
    let has_every_clause = Content::of_clauses(text).all(is_covered);
    if label.status != ClaimStatus::Supported || !may_support(premise, statement) || !has_every_clause {
        return Ok(Verdict::Unknown);
    }
    let yes =
        checker::confirm(run_context, &scope.child("confirm"), premise, text).await?.clamp(1e-4, 1.0 - 1e-4);
    let coverage = statement.coverage(&premise.terms);
    Ok(if (yes / (1.0 - yes)).ln() + COVERAGE_WEIGHT * coverage >= SUPPORT_THRESHOLD {
        Verdict::Supported
    } else if label.probability >= Some(LIKELY_LABEL) && yes >= LIKELY_YES {
        Verdict::Likely
    } else {
        Verdict::Unknown
    })
}
