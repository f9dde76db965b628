//! A teacher that knows a question's answer and its gold sources.
//!
//! It searches only for names that its prompt shows, and answers only once it has the evidence, so
//! that it does not teach guessing.

use corrobora_agents::normalise::words;
use corrobora_eval::questions::Question;
use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::sources::Sources;
use corrobora_retrieval::{keywords, sentences};
use corrobora_runtime::model::Request;
use serde_json::{Value, json};

use super::rules::{Line, Rules, ids, lines, room};
use crate::Error;

const CLAIM_CHARACTERS: usize = 200;
const QUERY_CHARACTERS: usize = 160;
const NAME_CHARACTERS: usize = 60;
const QUERY_WORDS: usize = 4;
const OBSERVED_CLAIMS: usize = 2;

pub(super) struct Gold {
    question: Question,
    sources: Vec<GoldSource>,
}

struct GoldSource {
    /// Its title, without what follows in brackets.
    name: String,
    /// The words of each sentence that is worth quoting, most telling first.
    keys: Vec<Vec<String>>,
}

/// A line of the prompt that has a key sentence of a gold source.
struct Sighting<'a> {
    source: &'a GoldSource,
    line: Line<'a>,
    /// That sentence, as the prompt has it.
    claim: &'a str,
}

fn holds(text: &[String], part: &[String]) -> bool {
    !part.is_empty() && text.windows(part.len()).any(|window| window == part)
}

fn clipped(text: &str, most: usize) -> &str {
    match text.char_indices().nth(most) {
        Some((end, _)) => text[..end].rsplit_once(' ').map_or(&text[..end], |(start, _)| start),
        None => text,
    }
}

impl Gold {
    /// `None` if a gold source is not to be had.
    pub async fn new(question: &Question, sources: &Sources) -> Result<Option<Self>, Error> {
        let mut documents = Vec::new();
        for url in &question.gold_urls {
            let Some(document) = sources.held(url).await.map_err(|error| Error::Failed(error.to_string()))?
            else {
                return Ok(None);
            };
            documents.push(document);
        }
        let name =
            |title: &str| clipped(title.split(" (").next().unwrap_or(title), NAME_CHARACTERS).to_owned();
        let names: Vec<String> = documents.iter().map(|document| name(&document.title)).collect();
        let source = |(document, own): (&corrobora_retrieval::Document, &String)| {
            let all: Vec<_> =
                sentences::ranges(&document.text).into_iter().map(|at| words(&document.text[at])).collect();
            let first_with = |part: &String| all.iter().find(|sentence| holds(sentence, &words(part)));
            let answering = question.answers.iter().filter(|_| !is_verdict(question)).find_map(first_with);
            let bridging = names.iter().filter(|name| *name != own).find_map(first_with);
            let mut keys: Vec<_> =
                answering.into_iter().chain(bridging).chain(all.first()).cloned().collect();
            keys.dedup();
            GoldSource { name: own.clone(), keys }
        };
        Ok(Some(Self {
            sources: documents.iter().zip(&names).map(source).collect(),
            question: question.clone(),
        }))
    }

    /// For each gold source that the slot shows, its most telling sentence there. Those with the answer come last.
    fn sightings<'a>(&'a self, request: &'a Request, slot: &str) -> Vec<Sighting<'a>> {
        let lines = lines(request, slot);
        let sighting = |source: &'a GoldSource, key: &[String]| {
            let line = *lines.iter().find(|line| holds(&words(line.text), key))?;
            let mut parts = sentences::ranges(line.text).into_iter().map(|at| &line.text[at]);
            let claim = parts.find(|part| holds(key, &words(part))).unwrap_or(line.text);
            Some(Sighting { source, line, claim: clipped(claim, CLAIM_CHARACTERS) })
        };
        let of_source = |source: &'a GoldSource| source.keys.iter().find_map(|key| sighting(source, key));
        let mut seen: Vec<Sighting> = self.sources.iter().filter_map(of_source).collect();
        seen.sort_by_key(|it| {
            (self.answer_in(it.line.text).is_some(), lines.iter().position(|line| line.id == it.line.id))
        });
        seen
    }

    fn answer_in(&self, text: &str) -> Option<&String> {
        let (text, answers) = (words(text), self.question.answers.iter());
        answers.filter(|_| !is_verdict(&self.question)).find(|answer| holds(&text, &words(answer)))
    }

    /// Naming the answer first lets a small model find its sentence, and gives it more practice at that.
    fn facts(&self, seen: &[Sighting]) -> String {
        match seen.last().and_then(|it| self.answer_in(it.line.text)) {
            Some(answer) => format!("{} Answer: {}.", thought(seen), clipped(answer, NAME_CHARACTERS)),
            None => thought(seen),
        }
    }

    /// The name of a `wanted` source that the prompt mentions, and the question's words that the other gold
    /// sources do not account for. Those that are missing come first.
    fn follow_up(
        &self,
        request: &Request,
        slot: &str,
        wanted: impl Fn(&GoldSource) -> bool,
    ) -> Option<String> {
        let (seen, shown) = (self.sightings(request, slot), words(request.origin.slot(slot)));
        let (question, history) =
            (words(request.origin.slot("question")), words(request.origin.slot("history")));
        let telling = keywords(request.origin.slot("question"));
        let query = |source: &GoldSource| {
            let name = words(&source.name);
            let mentioned =
                name.iter().filter(|word| shown.contains(word) || question.contains(word)).count();
            let others = seen.iter().filter(|it| !std::ptr::eq(it.source, source));
            let known: Vec<String> =
                others.flat_map(|it| [words(&it.source.name), words(it.line.text)].concat()).collect();
            let open = telling.iter().filter(|word| !known.contains(word) && !name.contains(word));
            let query = open.take(QUERY_WORDS).fold(source.name.clone(), |query, word| query + " " + word);
            (2 * mentioned > name.len()).then(|| clipped(&query, QUERY_CHARACTERS).to_owned())
        };
        let missing =
            self.sources.iter().filter(|source| !seen.iter().any(|it| std::ptr::eq(it.source, *source)));
        let sources = missing.chain(seen.iter().rev().map(|it| it.source).filter(|source| wanted(source)));
        sources.filter_map(query).find(|query| !holds(&history, &words(query)))
    }

    /// The sources that the question names, and then each of those with one of its other words.
    fn plan(&self, request: &Request) -> Value {
        let (question, telling) = (words(&self.question.question), keywords(&self.question.question));
        let named = self.sources.iter().rev().filter(|source| holds(&question, &words(&source.name)));
        let names = Vec::from_iter(named.map(|source| &source.name));
        let open = telling.iter().filter(|word| names.iter().all(|name| !words(name).contains(word)));
        let narrowed = open.flat_map(|word| names.iter().map(move |name| format!("{name} {word}")));
        let queries = names.iter().map(|name| name.to_string()).chain(narrowed);
        json!({"questions": Vec::from_iter(queries.take(room(request, "questions")))})
    }

    fn answer(&self, request: &Request, slot: &str) -> Value {
        let (seen, shown) = (self.sightings(request, slot), words(request.origin.slot(slot)));
        let is_whole = seen.len() == self.sources.len();
        let is_shown = |answer: &&String| words(answer).iter().all(|word| shown.contains(word));
        let short = match is_verdict(&self.question) {
            true => self.question.answers.first().filter(|_| is_whole),
            false => self.question.answers.iter().find(is_shown).filter(|_| !seen.is_empty()),
        };
        let sentences = seen.iter().take(room(request, "sentences"));
        let mut sentences: Vec<Value> =
            sentences.map(|it| json!({"text": it.claim, "evidence": [it.line.id]})).collect();
        if sentences.is_empty() {
            sentences.push(json!({"text": "The evidence does not answer this.", "evidence": []}));
        }
        json!({"thought": thought(&seen), "short": short.map_or("unknown", String::as_str), "sentences": sentences})
    }

    fn act(&self, request: &Request) -> Value {
        let seen = self.sightings(request, "notes");
        // A pupil cannot tell whether the first search has already reached the second hop, so it always takes it.
        let (question, is_first) =
            (words(&self.question.question), request.origin.slot("history").lines().count() == 1);
        let is_second_hop = |source: &GoldSource| is_first && !holds(&question, &words(&source.name));
        let query = self.follow_up(request, "notes", is_second_hop);
        let query = query.filter(|_| request.schema.field("search").is_some());
        let said = if query.is_some() { thought(&seen) } else { self.facts(&seen) };
        let action = match (query, seen.last()) {
            (_, None) if request.schema.field("give_up").is_none() => {
                json!({"search": request.origin.slot("question")})
            }
            (Some(query), _) => json!({"search": query}),
            (None, Some(best)) => json!({"answer": best.claim, "sources": [best.line.id]}),
            (None, None) => json!({"give_up": true}),
        };
        json!({"thought": said, "action": with_first_source(action, request)})
    }
}

/// By shared words alone. If every claim were gold, the pupil would learn to answer from claims and not from quotes.
fn observe(request: &Request) -> Value {
    let lines = lines(request, "notes");
    let quotes = lines.iter().flat_map(|line| {
        sentences::ranges(line.text)
            .into_iter()
            .map(|at| (line.id, clipped(&line.text[at], CLAIM_CHARACTERS)))
    });
    let (quotes, most) = (Vec::from_iter(quotes), OBSERVED_CLAIMS.min(room(request, "claims")));
    let best =
        Ranker::new(quotes.iter().map(|(_, quote)| quote)).cover(request.origin.slot("question"), most);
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

fn is_verdict(question: &Question) -> bool {
    question.answers.iter().all(|answer| matches!(&*words(answer).concat(), "yes" | "no"))
}

fn thought(seen: &[Sighting]) -> String {
    let mut names: Vec<&str> = seen.iter().take(3).map(|it| &*it.source.name).collect();
    names.dedup();
    if names.is_empty() { "Nothing helps.".into() } else { format!("Found {}.", names.join("; ")) }
}

impl Rules for Gold {
    fn reply(&self, request: &Request) -> Option<Value> {
        Some(match request.task {
            "plan" => self.plan(request),
            "read" => {
                let is_key =
                    |line: &Line| self.sources.iter().any(|source| source.keys.contains(&words(line.text)));
                let numbers =
                    ids(request, "sentences", lines(request, "sentences").into_iter().filter(is_key));
                json!({"facts": self.facts(&self.sightings(request, "sentences")), "sentences": numbers})
            }
            "act" => self.act(request),
            "observe" => observe(request),
            "label" => {
                let claim = words(request.origin.slot("claim"));
                let is_stated =
                    lines(request, "evidence").iter().any(|line| holds(&words(line.text), &claim));
                json!({"status": if is_stated { "supported" } else { "unverified" }})
            }
            "verify" => {
                let gaps = Vec::from_iter(
                    self.follow_up(request, "graph", |_| false).map(|query| json!({"missing": query})),
                );
                json!({"thought": thought(&self.sightings(request, "graph")), "answered": gaps.is_empty(), "gaps": gaps})
            }
            "answer" => self.answer(request, "graph"),
            "compose" => self.answer(request, "notes"),
            _ => return None,
        })
    }
}
