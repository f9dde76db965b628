//! Rules that judge answers and write rubrics in the generated world. Like a model, they see only their prompt.

use corrobora_runtime::model::Request;
use serde_json::{Value, json};

use super::language::{Fact, LINKS};
use super::teacher::{entity_name, facts, relations};
use crate::sft::rule_based::{Rules, max_items, prompt_lines};

const RUBRIC_PREFIX: &str = "It says: ";
const MAX_SENTENCE_CHARS: usize = 200;

pub(super) struct RuleJudge;

impl Rules for RuleJudge {
    fn reply(&self, request: &Request) -> Option<Value> {
        let slot = |name| request.origin.slot(name);
        let graded = |grade: &str| json!({"thought": "By rule.", "grade": grade});
        Some(match request.task {
            "ground" => json!({"rubrics": rubrics(settled_facts(request), max_items(request, "rubrics"))}),
            "evolve" => evolve(request),
            "score" => {
                let is_met = sentences(slot("answer"))
                    .iter()
                    .any(|it| slot("rubric").strip_prefix(RUBRIC_PREFIX) == Some(it));
                graded(if is_met { "yes" } else { "no" })
            }
            "support" => graded(support(request)),
            "need" => graded("yes"),
            _ => return None,
        })
    }
}

/// Splits a text into sentences with no citations. A fact from the register is worded like any other.
fn sentences(text: &str) -> Vec<String> {
    let mut pieces = text.split(" [E");
    let opening = pieces.next().unwrap_or_default().to_owned();
    let bare =
        pieces.fold(opening, |bare, piece| bare + piece.split_once(']').map_or(piece, |(_, rest)| rest));
    let plain = |sentence: &str| match Fact::parse(sentence.trim()) {
        Some(fact) => Fact { is_registered: false, ..fact }.to_string(),
        None => sentence.chars().take(MAX_SENTENCE_CHARS).collect::<String>().trim().to_owned(),
    };
    bare.split_inclusive(". ").map(plain).collect()
}

fn rubrics(sentences: impl IntoIterator<Item = String>, limit: usize) -> Vec<String> {
    sentences.into_iter().take(limit).map(|sentence| format!("{RUBRIC_PREFIX}{sentence}")).collect()
}

/// Returns the sources' facts on the question, except disputed ones that the register does not confirm.
fn settled_facts(request: &Request) -> Vec<String> {
    let question = request.origin.slot("question");
    let all = Vec::from_iter(facts(request, "sources").into_iter().map(|it| it.1));
    let link = relations(question).find(|relation| LINKS.contains(relation));
    let is_link = |fact: &Fact| Some(fact.relation) == link && Some(fact.subject) == entity_name(question);
    let linked_person = all.iter().find(|fact| is_link(fact)).map(|fact| fact.value);
    let person = if link.is_some() { linked_person } else { entity_name(question) };
    let is_disputed = |fact: &Fact| {
        all.iter()
            .any(|other| (other.relation, other.subject) == (fact.relation, fact.subject) && other != fact)
    };
    let relevant = all.iter().filter(|fact| is_link(fact) || Some(fact.subject) == person);
    let settled = relevant.filter(|fact| fact.is_registered || !is_disputed(fact));
    settled.map(|&fact| Fact { is_registered: false, ..fact }.to_string()).collect()
}

/// A sentence that only some answers have is a merit if the sources settle it, and otherwise a flaw.
fn evolve(request: &Request) -> Value {
    let answers: Vec<Vec<String>> =
        prompt_lines(request, "answers").iter().map(|line| sentences(line.text)).collect();
    let settled = settled_facts(request);
    let mut unshared = Vec::new();
    for sentence in answers.iter().flatten() {
        let is_known = request.origin.slot("rubrics").contains(sentence) || unshared.contains(sentence);
        if !is_known && !answers.iter().all(|answer| answer.contains(sentence)) {
            unshared.push(sentence.clone());
        }
    }
    let (good, bad): (Vec<_>, Vec<_>) = unshared.into_iter().partition(|sentence| settled.contains(sentence));
    json!({"good": rubrics(good, max_items(request, "good")), "bad": rubrics(bad, max_items(request, "bad"))})
}

fn support(request: &Request) -> &'static str {
    let Some(claim) = Fact::parse(request.origin.slot("claim")) else { return "unrelated" };
    let lines = prompt_lines(request, "quotes");
    let quoted = Vec::from_iter(lines.iter().filter_map(|line| Fact::parse(line.text.split_once(": ")?.1)));
    let states = |fact: &Fact| Fact { is_registered: claim.is_registered, ..*fact } == claim;
    match quoted.iter().filter(|fact| states(fact)).count() {
        0 if quoted.iter().all(|fact| fact.subject != claim.subject) => "unrelated",
        0 => "unsupported",
        stating if stating < quoted.len() => "partly",
        _ => "supported",
    }
}
