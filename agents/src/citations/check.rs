//! The Judge tests each sentence of an answer against its quotes, and those that fail are marked.

use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;

use super::review::{self, Reviewed};
use crate::cited_answer::{CitedAnswer, Statement};
use crate::event::RunEvent;
use crate::graph::Node;
use crate::judge::{self, JudgeRequest, Judgement};
use crate::outcome::{Answer, CheckedSentence, Support};
use crate::pool::Pool;
use crate::run_context::RunContext;

pub(crate) async fn checked(
    judges: &Pool,
    run_context: &Arc<RunContext>,
    scope: &Scope,
    written: &CitedAnswer,
    mut reviewed: Vec<Reviewed>,
) -> Result<Answer, Failure> {
    run_context.events.send(RunEvent::Checking { sentences: reviewed.len() });
    let statements = reviewed.iter().map(|sentence| sentence.statement.clone()).collect();
    let matters = JudgeRequest::of_sentences(&CitedAnswer { statements, ..written.clone() });
    let rulings = judge::rulings(judges, run_context, &scope.child("check"), &matters).await;
    let mut checks = Vec::new();
    for (sentence, ruling) in reviewed.iter_mut().zip(rulings) {
        let ruling = ruling.and_then(|ruling| ruling.map_err(Failure::Permanent));
        let support = support(&sentence.statement, scope.tolerate("checking a citation", ruling)?);
        // The Judge's approval lifts no mark, since it may be the very model that wrote the sentence.
        if support == Support::Unneeded || !mark(support).is_empty() {
            sentence.mark = mark(support).into();
        }
        let citations =
            sentence.statement.evidence.iter().map(|&at| Node::Evidence(at).to_string()).collect();
        checks.push(CheckedSentence { text: sentence.statement.text.clone(), citations, support });
    }
    Ok(Answer { checks, ..review::rewritten(written, &reviewed) })
}

fn support(statement: &Statement, ruling: Option<Judgement>) -> Support {
    let Some(Judgement { score, is_relevant }) = ruling else { return Support::Unchecked };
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
