//! Observe: a trace's quotes become claims.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use futures::future::try_join_all;
use serde::Deserialize;

use crate::graph::GraphBuilder;
use crate::profile::Profile;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::searcher::{Finding, Trace};
use crate::support::content::Content;
use crate::support::grounding::{self, Grounding};
use crate::support::premise::Premises;
use crate::support::{self, Verdict};
use crate::text::{parse_source_ids, source_id};

/// The most claims that a small model draws from its window of quotes.
const CLAIMS_PER_WINDOW: usize = 3;
/// The same limit for a report.
const CLAIMS_PER_REPORT_WINDOW: usize = 6;
/// The most quotes in a large model's window. It may draw two claims from each.
const QUOTES_PER_LARGE_WINDOW: usize = 40;
/// The reply budget for one claim with its sources.
const TOKENS_PER_CLAIM: usize = 110;

#[derive(Deserialize)]
struct ObserveReply {
    claims: Vec<CitedClaim>,
}

#[derive(Deserialize)]
struct CitedClaim {
    claim: String,
    sources: Vec<String>,
}

/// Finds the claims in a Searcher's trace, going through its quotes in windows that fit the context.
#[derive(Clone)]
pub(super) struct ObserveTask {
    pub run: Arc<RunContext>,
    pub trace: Arc<Trace>,
}

impl ObserveTask {
    /// Returns the draft for the window that begins with this quote, and the number of quotes in it.
    fn draft(&self, start: usize, context: Context) -> (Draft, usize) {
        let Self { run, trace } = self;
        let profile = run.profile(Role::Navigator);
        let limits = profile.limits();
        let quotes = &trace.quotes[start..];
        let limit = match profile {
            Profile::Small if run.config.report => CLAIMS_PER_REPORT_WINDOW,
            Profile::Small => CLAIMS_PER_WINDOW,
            Profile::Large => 2 * quotes.len().min(QUOTES_PER_LARGE_WINDOW),
        };
        // A long question, or long instructions, need a context of their own size.
        let context = context.at_most(limits.max_batch_context.max(run.least_context(Role::Navigator)));
        let builder = run.question_prompt(Task::OBSERVE, context, TOKENS_PER_CLAIM * limit);
        let limit = builder.max_reply_items(TOKENS_PER_CLAIM, limit);
        // A large model's window holds no more quotes than its reply has room for claims.
        let window = if profile == Profile::Large { limit.min(QUOTES_PER_LARGE_WINDOW) } else { usize::MAX };
        let notes = trace.notes(quotes.iter().copied().take(window), builder.room_for("notes"));

        let ids = Schema::choice(notes.sources.iter().copied().map(source_id));
        let sources = Schema::list(ids, 1, notes.sources.len().min(limits.sources_per_claim));
        let claim = Schema::object([("claim", Schema::Text(limits.claim_characters)), ("sources", sources)]);
        let most = match profile {
            Profile::Small if run.config.report => notes.quote_count.min(limit),
            // Small models fill a list to its limit, with whatever is at hand.
            Profile::Small => notes.sources.len().max(2).min(limit),
            Profile::Large => 2 * notes.quote_count,
        };
        let schema = Schema::object([("claims", Schema::list(claim, 0, most))]);
        (builder.with_fitted("notes", &notes.text).draft(schema, 0.0), notes.quote_count)
    }
}

impl ActorTask for ObserveTask {
    type Output = Vec<Finding>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let trace = &self.trace;
        let mut findings = Vec::new();
        let mut start = 0;
        while start < trace.quotes.len() {
            let mut quotes_shown = 0;
            let build_draft = |context| {
                let draft;
                (draft, quotes_shown) = self.draft(start, context);
                Ok(draft)
            };
            let child = scope.child(format_args!("from{start}"));
            let reply = child.try_ask::<ObserveReply>(Role::Navigator, build_draft).await;
            if let Some(reply) = scope.tolerate("observing a trace", reply)? {
                for CitedClaim { claim, sources } in reply.value.claims {
                    findings.push(Finding { claim, supporting: parse_source_ids(&sources) });
                }
            }
            start += quotes_shown;
        }
        Ok(findings)
    }
}

/// Of these findings and the Searcher's own answer, keeps those that come from the trace's quotes. A large model's
/// findings are all kept, and are weighed against the evidence later.
pub(super) async fn keep_grounded(
    run: &Arc<RunContext>,
    scope: &Scope,
    trace: &Trace,
    findings: Vec<Finding>,
) -> Result<Vec<Finding>, Failure> {
    if !run.profile(Role::Navigator).has_repairs() {
        return Ok(findings);
    }
    let mut grounded = Vec::new();
    let mut unclear = Vec::new();
    for finding in findings.into_iter().chain(trace.answer.clone()) {
        match grounding::of_claim(&finding.claim, trace.texts(), &run.question, &run.config.prompts) {
            Grounding::InQuotes => grounded.push(finding),
            Grounding::Unclear if finding.claim.contains(char::is_alphanumeric) => unclear.push(finding),
            Grounding::Unclear | Grounding::FromExample => {}
        }
    }
    let mut graph = GraphBuilder::default();
    let indices = &trace.merge_into(&mut graph);
    let premises = &Premises::new(graph.evidence());
    let scopes = support::split_budget(run, scope, "ground", unclear.len());
    let checks = unclear.into_iter().zip(&scopes).map(|(finding, child)| async move {
        let cited =
            Vec::from_iter(finding.supporting.iter().filter_map(|&source| indices.get(source)).copied());
        if cited.is_empty() {
            return Ok(None);
        }
        let statement = Content::of(&finding.claim);
        let premise = premises.of(&cited, &statement);
        let checked = support::check(run, child, &premise, &finding.claim, &statement).await;
        let verdict = child.tolerate("checking a claim", checked)?;
        Ok::<_, Failure>((verdict == Some(Verdict::Supported)).then_some(finding))
    });
    grounded.extend(try_join_all(checks.collect::<Vec<_>>()).await?.into_iter().flatten());
    Ok(grounded)
}
