//! Verify: the model names the graph's gaps, each with a query. Naming none ends the search.

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::{Draft, Scope};
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::tokens::Context;
use serde::Deserialize;

use crate::graph::{ClaimStatus, GraphBuilder};
use crate::outcome::{Gap, GapKind, Query};
use crate::profile::Profile;
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::support::grounding::is_copied_query;
use crate::{text, view};

#[derive(Deserialize)]
struct VerifyReply {
    answered: bool,
    gaps: Vec<GapReply>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum GapReply {
    Unverified { unverified: String, question: String },
    Contradicted { contradicted: String, question: String },
    Missing { missing: String },
}

/// Names the gaps in the graph, as new queries.
#[derive(Clone)]
pub(super) struct VerifyTask {
    pub run: Arc<RunContext>,
    pub graph: Arc<GraphBuilder>,
    pub sent: Vec<Query>,
    /// What came of each query that was sent.
    pub summaries: Vec<String>,
}

impl VerifyTask {
    fn draft(&self, context: Context) -> Draft {
        let Self { run, graph, sent, summaries } = self;
        let limits = run.profile(Role::Navigator).limits();
        let limit = run.config.k.clamp(limits.gaps.0, limits.gaps.1);
        let query = Schema::Text(limits.query_characters);
        let builder = run.question_prompt(
            Task::VERIFY,
            context,
            limits.thought_tokens + limits.tokens_per_query * limit,
        );
        let room = builder.room_for("history").divided_by(6);
        let recent = sent.iter().zip(summaries).rev().take(limits.recent_queries);
        let history = match room.profile {
            Profile::Small => room.clip(&text::join(recent.map(|(query, _)| &query.text), "\n")).to_owned(),
            Profile::Large => room.clip_lines(&Vec::from_iter(
                recent.map(|(query, summary)| format!("- {} {summary}", query.text)),
            )),
        };
        let builder = builder.with_fitted("history", &history);
        let view = view::of_graph(graph, &run.question, builder.room_for("graph"));

        let searched: HashSet<&Gap> = sent.iter().filter_map(|query| query.gap.as_ref()).collect();
        let mut forms = vec![Schema::object([("missing", query.clone())])];
        for (key, status, kind) in [
            ("unverified", ClaimStatus::Unverified, GapKind::Unverified),
            ("contradicted", ClaimStatus::Contradicted, GapKind::Contradicted),
        ] {
            let mut ids = Vec::new();
            for claim in view.claims.iter().map(|&claim| &graph.claims()[claim]) {
                if claim.status == status && !searched.contains(&Gap { kind, claim: Some(claim.id.clone()) })
                {
                    ids.push(&claim.id);
                }
            }
            if !ids.is_empty() {
                let question = ("question", query.clone());
                forms.push(Schema::object([(key, Schema::choice(ids)), question]));
            }
        }
        let schema = Schema::object([
            ("thought", Schema::Thought(limits.thought_characters)),
            ("answered", Schema::Boolean),
            (
                "gaps",
                Schema::list(
                    Schema::any_of(forms),
                    0,
                    builder.max_reply_items(limits.tokens_per_query, limit),
                ),
            ),
        ]);
        builder.with_fitted("graph", &view.text).draft(schema, 0.0)
    }
}

impl ActorTask for VerifyTask {
    type Output = Vec<Query>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run, graph, sent, .. } = &self;
        let reply = scope
            .ask::<VerifyReply>(Role::Navigator, |context| {
                self.draft(run.affordable(&scope, Role::Navigator, context))
            })
            .await?
            .value;

        let round = sent.last().map_or(1, |query| query.round + 1);
        let quoted = graph.evidence().iter().flat_map(|source| source.quotes.iter().chain([&source.title]));
        let known = quoted.chain([&run.question]).map(String::as_str);
        let mut asked: HashSet<String> = sent.iter().map(|query| text::dedup_key(&query.text)).collect();
        let mut queries = Vec::new();
        for gap in reply.gaps {
            let (kind, claim, question) = match gap {
                GapReply::Unverified { unverified: id, question } => {
                    (GapKind::Unverified, Some(id), question)
                }
                GapReply::Contradicted { contradicted: id, question } => {
                    (GapKind::Contradicted, Some(id), question)
                }
                // A small model lists a missing fact even after it has said that none is missing.
                GapReply::Missing { .. } if reply.answered && run.profile(Role::Navigator).has_repairs() => {
                    continue;
                }
                GapReply::Missing { missing } => (GapKind::Missing, None, missing),
            };
            let query = Query::new(round, &question, Some(Gap { kind, claim }));
            if query.text.contains(char::is_alphanumeric)
                && !is_copied_query(&query.text, known.clone(), &run.config.prompts)
                && asked.insert(text::dedup_key(&query.text))
            {
                queries.push(query);
            }
        }
        Ok(queries)
    }
}
