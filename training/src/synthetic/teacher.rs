//! The `formats` teacher, whose runs warm-start a policy in the generated world. It sees only its prompt. It reads,
//! labels and answers faithfully, but it draws its follow-up queries at random from those that are well formed.

use std::collections::HashSet;

use corrobora_runtime::model::Request;
use corrobora_runtime::schema::Schema;
use serde_json::{Value, json};

use super::language::{ATTRIBUTES, Fact, LINKS, WHO};
use super::long_form;
use crate::sft::rule_based::{PromptLine, Rules, line_ids, max_items, prompt_lines};

const MAX_GAPS: usize = 2;

pub(crate) struct FormatsTeacher;

impl Rules for FormatsTeacher {
    fn reply(&self, request: &Request) -> Option<Value> {
        let question = request.origin.slot("question");
        Some(match request.task {
            "plan" => plan(request),
            "read" => read(request),
            "act" => {
                let search = long_form::follow_up(request).map(|query| json!({"search": query}));
                let answer =
                    facts(request, "notes").first().map(|first| cited_fact("answer", "sources", first));
                json!({"thought": "act", "action": search.or(answer).unwrap_or(json!({"give_up": true}))})
            }
            "compose" if question.starts_with(WHO) => long_form::compose(request),
            "compose" => answer(request, "notes"),
            "observe" => {
                let seen = facts(request, "notes").into_iter().take(max_items(request, "claims"));
                json!({"claims": seen.map(|it| cited_fact("claim", "sources", &it)).collect::<Vec<_>>()})
            }
            "label" => label(request),
            "settle" => settle(request),
            "verify" => verify(request),
            "answer" => answer(request, "graph"),
            _ => return None,
        })
    }
}

pub(super) fn facts<'a>(request: &'a Request, slot: &str) -> Vec<(PromptLine<'a>, Fact<'a>)> {
    prompt_lines(request, slot).into_iter().filter_map(|line| Some((line, Fact::parse(line.text)?))).collect()
}

pub(super) fn relations(question: &str) -> impl Iterator<Item = &str> {
    question.split(' ').filter(|word| LINKS.contains(word) || ATTRIBUTES.iter().any(|(name, _)| name == word))
}

fn attributes(question: &str) -> impl Iterator<Item = &str> {
    relations(question).filter(|word| !LINKS.contains(word))
}

pub(super) fn entity_name(question: &str) -> Option<&str> {
    question.split([' ', '?']).skip(1).find(|word| word.starts_with(char::is_uppercase))
}

/// For each name, writes a query on each of the question's relations, and one on its attributes together.
fn queries(question: &str, names: &[&str]) -> Vec<String> {
    let together = format!("are the {}", Vec::from_iter(attributes(question)).join(" and "));
    let asked = relations(question).map(|relation| format!("is the {relation}")).chain([together]);
    let queries = asked.flat_map(|asked| names.iter().map(move |name| format!("What {asked} of {name}?")));
    queries.filter(|query| query != question).collect()
}

/// A wide plan goes on to the register, and then to what was not asked.
fn plan(request: &Request) -> Value {
    let question = request.origin.slot("question");
    let mut seen = HashSet::new();
    let name = entity_name(question).unwrap_or_default();
    let registered = attributes(question).map(|it| format!("What is the {it} of {name} in the register?"));
    let others = ATTRIBUTES.iter().map(|(name, _)| *name).chain(LINKS);
    let others = others.map(|relation| format!("What is the {relation} of {name}?"));
    let all = queries(question, &[name]).into_iter().chain(registered).chain(others);
    let planned = all.filter(|query| seen.insert(query.clone())).take(max_items(request, "questions"));
    json!({"questions": Vec::from_iter(planned)})
}

fn cited_fact(key: &str, list: &str, (line, fact): &(PromptLine, Fact)) -> Value {
    json!({key: fact.to_string(), list: [line.id]})
}

fn answer(request: &Request, slot: &str) -> Value {
    let question = request.origin.slot("question");
    let seen = facts(request, slot);
    let best = |part| {
        seen.iter().filter(|(_, fact)| fact.relation == part).min_by_key(|(_, fact)| !fact.is_registered)
    };
    let parts: Vec<_> = attributes(question).map(best).collect();
    let short: Vec<&str> = parts.iter().map(|part| part.map_or("unknown", |(_, fact)| fact.value)).collect();
    let mut cited: Vec<_> = parts.into_iter().flatten().take(max_items(request, "sentences")).collect();
    cited.extend(seen.first().filter(|_| cited.is_empty()));
    let sentences: Vec<Value> = cited.into_iter().map(|it| cited_fact("text", "evidence", it)).collect();
    json!({"thought": "answer", "short": short.join(", "), "sentences": sentences})
}

fn read(request: &Request) -> Value {
    let purpose = request.origin.slot("purpose");
    let mut seen = facts(request, "sentences");
    let is_wanted = |fact: &Fact| relations(purpose).any(|wanted| wanted == fact.relation);
    let asks_for_all = purpose.starts_with(WHO) && relations(purpose).next().is_none();
    seen.retain(|(_, fact)| asks_for_all || is_wanted(fact));
    let registered: Vec<&str> =
        seen.iter().filter(|(_, fact)| fact.is_registered).map(|(_, fact)| fact.relation).collect();
    seen.retain(|(_, fact)| fact.is_registered || !registered.contains(&fact.relation));
    json!({"facts": "read", "sentences": line_ids(request, "sentences", seen.iter().map(|(line, _)| *line))})
}

/// Splits the evidence into the facts that give the claim's value, and those that give another.
fn split_evidence(request: &Request) -> (Vec<Fact<'_>>, Vec<Fact<'_>>) {
    let Some(claim) = Fact::parse(request.origin.slot("claim")) else { return Default::default() };
    let shown = facts(request, "evidence").into_iter().map(|(_, fact)| fact);
    let relevant = shown.filter(|fact| (fact.relation, fact.subject) == (claim.relation, claim.subject));
    relevant.partition(|fact| fact.value == claim.value)
}

fn label(request: &Request) -> Value {
    let (agreeing, differing) = split_evidence(request);
    let otherwise = if differing.is_empty() { "unverified" } else { "contradicted" };
    json!({"status": if agreeing.is_empty() { otherwise } else { "supported" }})
}

fn settle(request: &Request) -> Value {
    let is_settled = split_evidence(request).0.iter().any(|fact| fact.is_registered);
    json!({"status": if is_settled { "supported" } else { "contradicted" }})
}

fn verify(request: &Request) -> Value {
    let question = request.origin.slot("question");
    let graph = request.origin.slot("graph");
    let linked = facts(request, "graph").into_iter().filter(|(_, fact)| LINKS.contains(&fact.relation));
    let names: Vec<&str> =
        entity_name(question).into_iter().chain(linked.map(|(_, fact)| fact.value)).collect();
    let mut gaps: Vec<Value> =
        queries(question, &names).into_iter().map(|query| json!({"missing": query})).collect();
    if let Some(Schema::Choice(claims)) = request.schema.field("contradicted") {
        gaps.extend(claims.iter().filter_map(|id| {
            let line = graph.lines().find(|line| line.split(' ').next() == Some(id))?;
            let Fact { relation, subject, .. } = Fact::parse(line.split_once("): ")?.1)?;
            Some(json!({"contradicted": id, "question": format!("What is the {relation} of {subject} in the register?")}))
        }));
    }
    let mut rng = fastrand::Rng::with_seed(request.seed.into());
    rng.shuffle(&mut gaps);
    gaps.truncate(rng.usize(..=MAX_GAPS));
    json!({"thought": "verify", "answered": gaps.is_empty(), "gaps": gaps})
}
