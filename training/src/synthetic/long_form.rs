//! How the `formats` teacher handles a long-form question: it searches and stops at random, and cites carelessly.

use corrobora_runtime::model::Request;
use serde_json::{Value, json};

use super::language::{ATTRIBUTES, LINKS, WHO};
use super::teacher::{entity_name, facts};
use crate::sft::rule_based::max_items;

const SEARCH_CHANCE: f64 = 0.5;
/// The teacher may stop after each sentence.
const STOP_CHANCE: f64 = 0.2;
/// A sentence may cite the first source whatever it says, or cite none.
const FIRST_SOURCE_CHANCE: f64 = 0.5;
const NO_SOURCE_CHANCE: f64 = 0.1;

pub(super) fn follow_up(request: &Request) -> Option<String> {
    let question = request.origin.slot("question");
    let mut rng = fastrand::Rng::with_seed(request.seed.into());
    if !question.starts_with(WHO) || request.schema.field("search").is_none() || rng.f64() >= SEARCH_CHANCE {
        return None;
    }
    let linked = facts(request, "notes").into_iter().filter(|(_, fact)| LINKS.contains(&fact.relation));
    let names = entity_name(question).into_iter().chain(linked.map(|(_, fact)| fact.value));
    let queries_about = |name| {
        let by_attribute = ATTRIBUTES.map(|(attribute, _)| format!("What is the {attribute} of {name}?"));
        by_attribute.into_iter().chain([format!("{WHO}{name}?")])
    };
    rng.choice(names.flat_map(queries_about).filter(|query| query != question).collect::<Vec<_>>())
}

pub(super) fn compose(request: &Request) -> Value {
    let seen = facts(request, "notes");
    let mut rng = fastrand::Rng::with_seed(request.seed.into());
    let mut sentences = Vec::new();
    for (line, fact) in seen.iter().take(max_items(request, "sentences")) {
        let evidence = match rng.f64() {
            draw if draw < NO_SOURCE_CHANCE => None,
            draw if draw < NO_SOURCE_CHANCE + FIRST_SOURCE_CHANCE => Some(seen[0].0.id),
            _ => Some(line.id),
        };
        sentences.push(json!({"text": fact.to_string(), "evidence": Vec::from_iter(evidence)}));
        if rng.f64() < STOP_CHANCE {
            break;
        }
    }
    json!({"sentences": sentences, "short": "none"})
}
