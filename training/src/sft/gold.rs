//! A teacher that knows a question's answer and its gold sources.
//!
//! It searches only for names that its prompt shows, and answers only once it has the evidence, so
//! that it does not teach guessing.

use corrobora_agents::normalise::words;
use corrobora_eval::datasets::questions::Question;
use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::{keywords, sentences};
use corrobora_runtime::model::Request;
use serde_json::{Value, json};

use super::rule_based::{PromptLine, Rules, line_ids, max_items, prompt_lines};
use crate::Error;

const MAX_CLAIM_CHARS: usize = 200;
const MAX_QUERY_CHARS: usize = 160;
const MAX_NAME_CHARS: usize = 60;
const QUERY_WORDS: usize = 4;
const OBSERVED_CLAIMS: usize = 2;

pub(super) struct GoldTeacher {
    question: Question,
    sources: Vec<GoldSource>,
}

struct GoldSource {
    /// The document's title, without what follows in brackets.
    name: String,
    /// The words of each sentence that is worth quoting, most useful first.
    key_sentences: Vec<Vec<String>>,
}

/// A line of the prompt that has a key sentence of a gold source.
struct GoldMatch<'a> {
    source: &'a GoldSource,
    line: PromptLine<'a>,
    /// That sentence, as the prompt has it.
    claim: &'a str,
}

fn contains(text: &[String], part: &[String]) -> bool {
    !part.is_empty() && text.windows(part.len()).any(|window| window == part)
}

fn truncate(text: &str, limit: usize) -> &str {
    match text.char_indices().nth(limit) {
        Some((end, _)) => text[..end].rsplit_once(' ').map_or(&text[..end], |(start, _)| start),
        None => text,
    }
}

impl GoldTeacher {
    /// Returns `None` if the corpus lacks a gold source.
    pub async fn new(question: &Question, sources: &Sources) -> Result<Option<Self>, Error> {
        let mut documents = Vec::new();
        for url in &question.gold_urls {
            let Some(document) = sources.held(url).await.map_err(Error::failed)? else { return Ok(None) };
            documents.push(document);
        }
        let name =
            |title: &str| truncate(title.split(" (").next().unwrap_or(title), MAX_NAME_CHARS).to_owned();
        let names: Vec<String> = documents.iter().map(|document| name(&document.title)).collect();
        let source = |(document, own): (&corrobora_retrieval::Document, &String)| {
            let all: Vec<_> =
                sentences::ranges(&document.text).into_iter().map(|at| words(&document.text[at])).collect();
            let first_with = |part: &String| all.iter().find(|sentence| contains(sentence, &words(part)));
            let answering = question.answers.iter().filter(|_| !is_yes_or_no(question)).find_map(first_with);
            let bridging = names.iter().filter(|name| *name != own).find_map(first_with);
            let mut key_sentences: Vec<_> =
                answering.into_iter().chain(bridging).chain(all.first()).cloned().collect();
            key_sentences.dedup();
            GoldSource { name: own.clone(), key_sentences }
        };
        let sources = documents.iter().zip(&names).map(source).collect();
        Ok(Some(Self { sources, question: question.clone() }))
    }

    /// Finds the most useful sentence of each gold source that the slot shows. Those with the answer come last.
    fn find_matches<'a>(&'a self, request: &'a Request, slot: &str) -> Vec<GoldMatch<'a>> {
        let lines = prompt_lines(request, slot);
        let find_match = |source: &'a GoldSource, key: &[String]| {
            let line = *lines.iter().find(|line| contains(&words(line.text), key))?;
            let mut parts = sentences::ranges(line.text).into_iter().map(|at| &line.text[at]);
            let claim = parts.find(|part| contains(key, &words(part))).unwrap_or(line.text);
            Some(GoldMatch { source, line, claim: truncate(claim, MAX_CLAIM_CHARS) })
        };
        let best_match =
            |source: &'a GoldSource| source.key_sentences.iter().find_map(|key| find_match(source, key));
        let mut seen: Vec<GoldMatch> = self.sources.iter().filter_map(best_match).collect();
        seen.sort_by_key(|it| {
            (self.answer_in(it.line.text).is_some(), lines.iter().position(|line| line.id == it.line.id))
        });
        seen
    }

    fn answer_in(&self, text: &str) -> Option<&String> {
        let text = words(text);
        let answer = self.question.answers.iter().find(|answer| contains(&text, &words(answer)));
        answer.filter(|_| !is_yes_or_no(&self.question))
    }

    /// Naming the answer first lets a small model find its sentence, and gives it more practice at that.
    fn facts(&self, seen: &[GoldMatch]) -> String {
        match seen.last().and_then(|it| self.answer_in(it.line.text)) {
            Some(answer) => format!("{} Answer: {}.", thought(seen), truncate(answer, MAX_NAME_CHARS)),
            None => thought(seen),
        }
    }

    /// Writes a query from the name of a source that the prompt mentions, and the question's words that the other
    /// gold sources do not account for. It tries the sources not yet seen, and then the `wanted` ones.
    fn follow_up(
        &self,
        request: &Request,
        slot: &str,
        wanted: impl Fn(&GoldSource) -> bool,
    ) -> Option<String> {
        let seen = self.find_matches(request, slot);
        let shown = words(request.origin.slot(slot));
        let question = words(request.origin.slot("question"));
        let history = words(request.origin.slot("history"));
        let keywords = keywords(request.origin.slot("question"));
        let query = |source: &GoldSource| {
            let name = words(&source.name);
            let mentioned =
                name.iter().filter(|word| shown.contains(word) || question.contains(word)).count();
            let others = seen.iter().filter(|it| !std::ptr::eq(it.source, source));
            let known: Vec<String> =
                others.flat_map(|it| [words(&it.source.name), words(it.line.text)].concat()).collect();
            let uncovered = keywords.iter().filter(|word| !known.contains(word) && !name.contains(word));
            let query =
                uncovered.take(QUERY_WORDS).fold(source.name.clone(), |query, word| query + " " + word);
            (2 * mentioned > name.len()).then(|| truncate(&query, MAX_QUERY_CHARS).to_owned())
        };
        let missing =
            self.sources.iter().filter(|source| !seen.iter().any(|it| std::ptr::eq(it.source, *source)));
        let sources = missing.chain(seen.iter().rev().map(|it| it.source).filter(|source| wanted(source)));
        sources.filter_map(query).find(|query| !contains(&history, &words(query)))
    }

    /// Plans a query for each source that the question names, and then for each of those with one more keyword.
    fn plan(&self, request: &Request) -> Value {
        let question = words(&self.question.question);
        let keywords = keywords(&self.question.question);
        let named = self.sources.iter().rev().filter(|source| contains(&question, &words(&source.name)));
        let names = Vec::from_iter(named.map(|source| &source.name));
        let uncovered = keywords.iter().filter(|word| names.iter().all(|name| !words(name).contains(word)));
        let narrowed = uncovered.flat_map(|word| names.iter().map(move |name| format!("{name} {word}")));
        let queries = names.iter().map(|name| name.to_string()).chain(narrowed);
        json!({"questions": Vec::from_iter(queries.take(max_items(request, "questions")))})
    }

    fn answer(&self, request: &Request, slot: &str) -> Value {
        let seen = self.find_matches(request, slot);
        let shown = words(request.origin.slot(slot));
        let has_every_source = seen.len() == self.sources.len();
        let is_shown = |answer: &&String| words(answer).iter().all(|word| shown.contains(word));
        let short = match is_yes_or_no(&self.question) {
            true => self.question.answers.first().filter(|_| has_every_source),
            false => self.question.answers.iter().find(is_shown).filter(|_| !seen.is_empty()),
        };
        let sentences = seen.iter().take(max_items(request, "sentences"));
        let mut sentences: Vec<Value> =
            sentences.map(|it| json!({"text": it.claim, "evidence": [it.line.id]})).collect();
        if sentences.is_empty() {
            sentences.push(json!({"text": "The evidence does not answer this.", "evidence": []}));
        }
        json!({"thought": thought(&seen), "short": short.map_or("unknown", String::as_str), "sentences": sentences})
    }

    fn act(&self, request: &Request) -> Value {
        let seen = self.find_matches(request, "notes");
        // The student cannot tell whether the first search has reached the second hop, so the teacher always takes it.
        let question = words(&self.question.question);
        let is_first = request.origin.slot("history").lines().count() == 1;
        let is_second_hop = |source: &GoldSource| is_first && !contains(&question, &words(&source.name));
        let query = self.follow_up(request, "notes", is_second_hop);
        let query = query.filter(|_| request.schema.field("search").is_some());
        let reasoning = if query.is_some() { thought(&seen) } else { self.facts(&seen) };
        let action = match (query, seen.last()) {
            (_, None) if request.schema.field("give_up").is_none() => {
                json!({"search": request.origin.slot("question")})
            }
            (Some(query), _) => json!({"search": query}),
            (None, Some(best)) => json!({"answer": best.claim, "sources": [best.line.id]}),
            (None, None) => json!({"give_up": true}),
        };
        json!({"thought": reasoning, "action": with_first_source(action, request)})
    }
}

/// Picks claims by word overlap alone. If all were gold, the student would learn to answer from claims, not quotes.
fn observe(request: &Request) -> Value {
    let lines = prompt_lines(request, "notes");
    let quotes = lines.iter().flat_map(|line| {
        let ranges = sentences::ranges(line.text).into_iter();
        ranges.map(|at| (line.id, truncate(&line.text[at], MAX_CLAIM_CHARS)))
    });
    let quotes = Vec::from_iter(quotes);
    let limit = OBSERVED_CLAIMS.min(max_items(request, "claims"));
    let ranker = Ranker::new(quotes.iter().map(|(_, quote)| quote));
    let best = ranker.cover(request.origin.slot("question"), limit);
    let claim = |at: usize| json!({"claim": quotes[at].1, "sources": [quotes[at].0]});
    json!({"claims": Vec::from_iter(best.into_iter().map(claim))})
}

/// With several sources, a search must name one.
fn with_first_source(mut action: Value, request: &Request) -> Value {
    if let Some(choice) = request.schema.field("in").filter(|_| action.get("search").is_some()) {
        action["in"] = choice.to_json()["enum"][0].clone();
    }
    action
}

fn is_yes_or_no(question: &Question) -> bool {
    question.answers.iter().all(|answer| matches!(&*words(answer).concat(), "yes" | "no"))
}

fn thought(seen: &[GoldMatch]) -> String {
    let mut names: Vec<&str> = seen.iter().take(3).map(|it| &*it.source.name).collect();
    names.dedup();
    if names.is_empty() { "Nothing helps.".into() } else { format!("Found {}.", names.join("; ")) }
}

impl Rules for GoldTeacher {
    fn reply(&self, request: &Request) -> Option<Value> {
        Some(match request.task {
            "plan" => self.plan(request),
            "read" => {
                let is_key = |line: &PromptLine| {
                    self.sources.iter().any(|source| source.key_sentences.contains(&words(line.text)))
                };
                let key_lines = prompt_lines(request, "sentences").into_iter().filter(is_key);
                let numbers = line_ids(request, "sentences", key_lines);
                json!({"facts": self.facts(&self.find_matches(request, "sentences")), "sentences": numbers})
            }
            "act" => self.act(request),
            "observe" => observe(request),
            "label" => {
                let claim = words(request.origin.slot("claim"));
                let is_stated =
                    prompt_lines(request, "evidence").iter().any(|line| contains(&words(line.text), &claim));
                json!({"status": if is_stated { "supported" } else { "unverified" }})
            }
            "verify" => {
                let query = self.follow_up(request, "graph", |_| false);
                let gaps = Vec::from_iter(query.map(|query| json!({"missing": query})));
                json!({"thought": thought(&self.find_matches(request, "graph")), "answered": gaps.is_empty(), "gaps": gaps})
            }
            "answer" => self.answer(request, "graph"),
            "compose" => self.answer(request, "notes"),
            _ => return None,
        })
    }
}
