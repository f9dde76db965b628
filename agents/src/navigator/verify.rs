//! Verify: the model names the graph's gaps, each with a query. Naming none ends the search.

use std::collections::HashSet;
use std::sync::Arc;

use corrobora_runtime::model::Role;
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Scope;
use corrobora_runtime::supervisor::ActorTask;
use corrobora_runtime::{Failure, tokens};
use serde::Deserialize;

use crate::graph::{ClaimStatus, GraphBuilder};
use crate::outcome::{Gap, GapKind, Query};
use crate::prompts::Task;
use crate::run_context::RunContext;
use crate::searcher::{QUERY_CHARACTERS, THOUGHT_CHARACTERS};
use crate::support::grounding::is_copied_query;
use crate::text;
use crate::view;

const MOST_GAPS: usize = 8;
const TOKENS_PER_GAP: usize = 64;
const THOUGHT_TOKENS: usize = 100;
const RECENT_QUERIES: usize = 8;

#[derive(Deserialize)]
struct Review {
    answered: bool,
    gaps: Vec<Named>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Named {
    Unverified { unverified: String, question: String },
    Contradicted { contradicted: String, question: String },
    Missing { missing: String },
}

/// Names the gaps in the graph, as new queries.
#[derive(Clone)]
pub(super) struct VerifyTask {
    pub run_context: Arc<RunContext>,
    pub graph: Arc<GraphBuilder>,
    pub sent: Arc<[Query]>,
}

impl ActorTask for VerifyTask {
    type Output = Vec<Query>;

    async fn run(self, scope: Scope) -> Result<Self::Output, Failure> {
        let Self { run_context, graph, sent } = &self;
        let chased: HashSet<&Gap> = sent.iter().filter_map(|query| query.gap.as_ref()).collect();
        let history = text::joined(sent.iter().rev().take(RECENT_QUERIES).map(|query| &query.text), "\n");
        let most = run_context.method.k.clamp(2, MOST_GAPS);
        let write = |context| {
            let builder = run_context
                .prompt_builder(Task::VERIFY, context, THOUGHT_TOKENS + TOKENS_PER_GAP * most)
                .with("question", &run_context.question);
            let history = tokens::clip(&history, builder.room_for("history") / 6);
            let builder = builder.with_all("history", history);
            let view = view::of_graph(graph, &run_context.question, builder.room_for("graph"));

            let mut forms = vec![Schema::object([("missing", Schema::Text(QUERY_CHARACTERS))])];
            for (key, status, kind) in [
                ("unverified", ClaimStatus::Unverified, GapKind::Unverified),
                ("contradicted", ClaimStatus::Contradicted, GapKind::Contradicted),
            ] {
                let claims = view
                    .claims
                    .iter()
                    .map(|&claim| &graph.claims()[claim])
                    .filter(|claim| claim.status == status);
                let open =
                    claims.filter(|claim| !chased.contains(&Gap { kind, claim: Some(claim.id.clone()) }));
                let ids: Vec<&String> = open.map(|claim| &claim.id).collect();
                if !ids.is_empty() {
                    forms.push(Schema::object([
                        (key, Schema::choice(ids)),
                        ("question", Schema::Text(QUERY_CHARACTERS)),
                    ]));
                }
            }
            let gaps = Schema::list(Schema::any_of(forms), 0, builder.reply_holds(TOKENS_PER_GAP, most));
            let schema = Schema::object([
                ("thought", Schema::Thought(THOUGHT_CHARACTERS)),
                ("answered", Schema::Boolean),
                ("gaps", gaps),
            ]);
            builder.with_all("graph", &view.text).draft(schema, 0.0)
        };
        let review = scope.ask::<Review>(Role::Navigator, write).await?.value;

        let round = sent.last().map_or(1, |query| query.round + 1);
        let mut asked: HashSet<String> = sent.iter().map(|query| text::wording(&query.text)).collect();
        // A small model lists a missing fact even after it has said that none is missing.
        let is_open = |named: &Named| !(review.answered && matches!(named, Named::Missing { .. }));
        let queries = review.gaps.into_iter().filter(is_open).map(|named| {
            let (kind, claim, query) = match named {
                Named::Unverified { unverified, question } => {
                    (GapKind::Unverified, Some(unverified), question)
                }
                Named::Contradicted { contradicted, question } => {
                    (GapKind::Contradicted, Some(contradicted), question)
                }
                Named::Missing { missing } => (GapKind::Missing, None, missing),
            };
            Query::new(round, &query, Some(Gap { kind, claim }))
        });
        let is_copied = |query: &Query| {
            let texts =
                graph.evidence().iter().flat_map(|source| source.quotes.iter().chain([&source.title]));
            is_copied_query(
                &query.text,
                texts.chain([&run_context.question]).map(String::as_str),
                &run_context.method.prompts,
            )
        };
        Ok(queries
            .filter(|query| {
                query.text.contains(char::is_alphanumeric)
                    && !is_copied(query)
                    && asked.insert(text::wording(&query.text))
            })
            .collect())
    }
}
