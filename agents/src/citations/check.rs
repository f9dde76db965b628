//! The Judge tests each sentence of an answer against its quotes, and those that fail are marked.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;

use super::review::{self, Reviewed};
use crate::cited_answer::{CitedAnswer, Statement};
use crate::event::RunEvent;
use crate::graph::evidence_ids;
use crate::judge::{self, JudgeRequest, Judgement};
use crate::outcome::{Answer, CheckedSentence, Support};
use crate::pool::Pool;
use crate::run_context::RunContext;

pub(crate) async fn judge_sentences(
    judges: &Pool,
    run: &Arc<RunContext>,
    scope: &Scope,
    original: &CitedAnswer,
    mut reviewed: Vec<Reviewed>,
) -> Result<Answer, Failure> {
    run.events.send(RunEvent::Checking { sentences: reviewed.len() });
    let statements = reviewed.iter().map(|sentence| sentence.statement.clone()).collect();
    let requests = JudgeRequest::of_sentences(&CitedAnswer { statements, ..original.clone() });
    let judgements = judge::judge_all(judges, run, &scope.child("check"), &requests).await;
    let mut checks = Vec::new();
    for (sentence, judgement) in reviewed.iter_mut().zip(judgements) {
        let judgement = judgement.and_then(|judgement| judgement.map_err(Failure::Permanent));
        let support = support(&sentence.statement, scope.tolerate("checking a citation", judgement)?);
        // The Judge's approval removes no mark, since it may be the very model that wrote the sentence.
        if support != Support::Supported {
            sentence.mark = mark(support).into();
        }
        let citations = evidence_ids(sentence.statement.evidence.iter().copied());
        checks.push(CheckedSentence { text: sentence.statement.text.clone(), citations, support });
    }
    Ok(Answer { checks, ..review::rewrite(original, &reviewed) })
}

fn support(statement: &Statement, judgement: Option<Judgement>) -> Support {
    let Some(Judgement { score, is_relevant }) = judgement else { return Support::Unchecked };
    match statement.evidence.is_empty() {
        true if score > 0.0 => Support::Unneeded,
        true => Support::Uncited,
        false if !is_relevant => Support::Unrelated,
        false if score >= 1.0 => Support::Supported,
        false if score > 0.0 => Support::Partly,
        false => Support::Unsupported,
    }
}

fn mark(support: Support) -> &'static str {
    match support {
        Support::Supported | Support::Unneeded => "",
        Support::Partly => " [partly supported]",
        Support::Unsupported | Support::Unrelated | Support::Uncited => " [unsupported]",
        Support::Unchecked => " [unchecked]",
    }
}
