//! One question, answered one way and scored.

use std::collections::HashSet;
use std::time::Instant;

use corrobora_retrieval::address;
use corrobora_runtime::budget::{Cost, NANOS_PER_UNIT};
use corrobora_runtime::events::Sink;
use corrobora_runtime::journal::Lease;
use corrobora_runtime::{FIRST_RELEASE, Failure, RELEASE};
use serde::{Deserialize, Serialize};

use super::statistics::mean;
use super::{Error, Variant};
use crate::graph::Evidence;
use crate::judge::{Matter, Ruling};
use crate::method::Method;
use crate::outcome::{self, Answer, Outcome, Status, Support, Usage};
use crate::questions::Question;
use crate::rollout::{Lapse, Synthesis};
use crate::swarm::{Examined, Inquiry, Swarm};
use crate::{scoring, sharing};

/// Stands in for the text of a sealed question and its answer.
const SEALED: &str = "(sealed)";

/// Each is from 0 to 100, and absent where it does not apply or the Judge gave no ruling.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scores {
    /// Of the short answer, without regard to case, punctuation and articles.
    pub exact_match: Option<f64>,
    /// Of the short answer's words.
    pub f1: Option<f64>,
    /// As the Judge finds the short answer.
    pub correct: Option<f64>,
    /// The Judge finds it wrong, or the run failed.
    pub incorrect: Option<f64>,
    /// It commits to no answer.
    pub not_attempted: Option<f64>,
    /// The weighted share of the question's rubrics that the answer meets. Flaws can take it below zero.
    pub rubric: Option<f64>,
    /// The share of the sentences with citations whose quotes are on their subject.
    pub citation_precision: Option<f64>,
    /// The share of the sentences that need a source whose quotes bear them out. A part counts half.
    pub citation_recall: Option<f64>,
    /// The share of the gold sources that are among the evidence.
    pub gold_recall: Option<f64>,
    /// The share of the sources that Searchers brought which another had brought too.
    pub duplicates: Option<f64>,
}

/// A score's name in JSON, its heading, and the way to it.
pub(super) type Measure = (&'static str, &'static str, fn(&mut Scores) -> &mut Option<f64>);

pub(super) const MEASURES: [Measure; 10] = [
    ("exact_match", "Exact match", |it| &mut it.exact_match),
    ("f1", "F1", |it| &mut it.f1),
    ("correct", "Correct", |it| &mut it.correct),
    ("incorrect", "Incorrect", |it| &mut it.incorrect),
    ("not_attempted", "Not attempted", |it| &mut it.not_attempted),
    ("rubric", "Rubric", |it| &mut it.rubric),
    ("citation_precision", "Citation precision", |it| &mut it.citation_precision),
    ("citation_recall", "Citation recall", |it| &mut it.citation_recall),
    ("gold_recall", "Gold sources", |it| &mut it.gold_recall),
    ("duplicates", "Duplicates", |it| &mut it.duplicates),
];

impl Scores {
    /// Those that apply, each with its name in JSON.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let mut scores = self.clone();
        MEASURES.into_iter().filter_map(move |(name, _, field)| Some((name, (*field(&mut scores))?)))
    }

    pub(super) fn get(&self, wanted: &str) -> Option<f64> {
        self.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }
}

/// A line of `results.jsonl`. It is read again on resuming: new fields need a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// The question's place in its file, from 1.
    pub number: usize,
    pub id: Option<String>,
    pub question: String,
    pub accepted: Vec<String>,
    #[serde(flatten)]
    pub variant: Variant,
    pub seed: u64,
    pub run_id: String,
    /// The release that finished and scored it.
    #[serde(default = "first_release")]
    pub release: String,
    pub status: Ending,
    /// Why it failed, fell short or was not judged.
    pub problems: Vec<String>,
    /// A model or a source was down, so resuming takes it up again.
    pub is_provisional: bool,
    pub answer: Answer,
    /// The evidence that the answer cites.
    pub cited: Vec<Evidence>,
    #[serde(flatten)]
    pub scores: Scores,
    /// As if it had run alone.
    pub usage: Usage,
    /// The part of that which earlier runs had paid.
    pub shared_tokens: u64,
    pub shared_cost: f64,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    Partial,
    Failed,
}

fn first_release() -> String {
    FIRST_RELEASE.into()
}

impl Trial {
    /// Without this machine's paths, and of a sealed question without any text. `roots` are the corpus's URLs.
    pub fn shareable(mut self, question: &Question, roots: &[String]) -> Self {
        if question.is_sealed {
            self.question = SEALED.into();
            self.answer = Answer { short: SEALED.into(), ..Answer::default() };
            self.accepted.clear();
            self.cited.clear();
            // An error may repeat a query.
            self.problems.fill(format!("`corrobora show {}` says what went wrong", self.run_id));
            self.problems.dedup();
        }
        for source in &mut self.cited {
            source.url = sharing::relative_url(&source.url, roots);
        }
        for problem in &mut self.problems {
            *problem = sharing::without_paths(problem, roots);
        }
        self
    }

    /// Tokens and money that no other run had paid.
    pub fn spent(&self) -> (u64, f64) {
        let tokens = self.usage.prompt_tokens.saturating_add(self.usage.completion_tokens);
        (tokens.saturating_sub(self.shared_tokens), (self.usage.cost - self.shared_cost).max(0.0))
    }
}

pub struct Assignment<'a> {
    pub number: usize,
    pub question: &'a Question,
    pub variant: Variant,
    pub seed: u64,
    /// Whether the Judge rules on short answers. It always does on rubrics.
    pub is_judged: bool,
}

impl Assignment<'_> {
    pub fn method(&self, base: &Method) -> Method {
        self.variant.applied_to(base, self.seed)
    }

    /// Sees the run to its end in the journal. Only a failure that every other run would meet too is an error.
    pub async fn carry_out(&self, swarm: &Swarm, lease: &Lease, inquiry: Inquiry) -> Result<Trial, Error> {
        let (started, Inquiry { journal, run_id, lenders, .. }) = (Instant::now(), &inquiry);
        let Examined { outcome, end, outage } = match Box::pin(swarm.examine(inquiry.clone())).await {
            Ok(examined) => examined,
            Err(fatal @ Failure::Fatal(_)) => {
                journal.fail_run(lease, fatal.to_string()).await?;
                return Err(Error::Failed(fatal.to_string()));
            }
            Err(failure) => {
                Examined { outcome: Err(failure.to_string()), end: Synthesis::default(), outage: None }
            }
        };
        let seconds = started.elapsed().as_secs_f64();
        let mut scores = scores(self.question, outcome.as_ref().ok(), inquiry.method.check_citations);
        let lapse = match &outcome {
            Ok(_) => self.judge(swarm, &inquiry, &end.answer, &mut scores).await,
            Err(_) => self.forfeit(&mut scores),
        };

        let usage = outcome::usage_of(&journal.totals(run_id).await?);
        let (status, answer, mut problems) = match outcome {
            Ok(outcome) => {
                let outcome = Outcome { usage: usage.clone(), ..outcome };
                let result = serde_json::json!(outcome).to_string();
                let status = match outcome.status {
                    Status::Complete => journal.complete_run(lease, result).await.map(|()| Ending::Complete),
                    Status::Partial => journal.end_run_partial(lease, result).await.map(|()| Ending::Partial),
                };
                (status?, outcome.answer, outcome.shortfalls)
            }
            Err(failure) => {
                journal.fail_run(lease, failure.clone()).await?;
                (Ending::Failed, Answer::default(), vec![failure])
            }
        };
        if let Some(Lapse::Refusal(reason)) = lapse {
            return Err(Error::Failed(reason));
        }
        problems.extend(outage.iter().map(|outage| format!("there was an outage: {outage}")));
        problems.extend(lapse.iter().map(|lapse| format!("the Judge gave no ruling: {lapse}")));
        let shared = journal.borrowed(run_id, lenders).await?;
        Ok(Trial {
            number: self.number,
            id: self.question.id.clone(),
            question: self.question.question.clone(),
            accepted: self.question.answers.clone(),
            variant: self.variant,
            seed: self.seed,
            run_id: run_id.clone(),
            release: RELEASE.into(),
            is_provisional: status == Ending::Failed || outage.is_some() || lapse.is_some(),
            cited: end
                .graph
                .evidence
                .into_iter()
                .filter(|source| answer.citations.contains(&source.id))
                .collect(),
            shared_tokens: shared.tokens,
            shared_cost: shared.nanos as f64 / NANOS_PER_UNIT,
            status,
            problems,
            answer,
            scores,
            usage,
            seconds,
        })
    }

    fn has_verdict(&self) -> bool {
        self.is_judged && !self.question.answers.is_empty()
    }

    /// A run that failed has answered wrongly.
    fn forfeit(&self, scores: &mut Scores) -> Option<Lapse> {
        if self.has_verdict() {
            set_verdict(scores, Ruling { score: 0.0, is_relevant: true });
        }
        scores.rubric = self.question.rubrics.first().map(|_| 0.0);
        None
    }

    /// Gives why a score is missing, if one is.
    async fn judge(
        &self,
        swarm: &Swarm,
        inquiry: &Inquiry,
        answer: &Answer,
        scores: &mut Scores,
    ) -> Option<Lapse> {
        let (Question { answers, rubrics, .. }, mut lapses) = (self.question, Vec::new());
        let rule = async |place, matters: Vec<Matter>| {
            // A run's budget is not for those who grade it.
            let inquiry = Inquiry {
                budget: Cost::UNLIMITED,
                time_limit: None,
                events: Sink::discard(),
                ..inquiry.clone()
            };
            Box::pin(swarm.judge(inquiry, place, &matters)).await.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let said = if answer.short.is_empty() { &answer.text } else { &answer.short };
        // Stricter than exact match, to which a sign or a decimal point is nothing.
        let is_verbatim = |accepted: &String| accepted.trim().to_lowercase() == said.trim().to_lowercase();
        if self.has_verdict() && answers.iter().any(is_verbatim) {
            set_verdict(scores, Ruling { score: 1.0, is_relevant: true });
        } else if self.has_verdict() {
            match rule("verdict", vec![Matter::Verdict { accepted: answers.clone(), answer: said.clone() }])
                .await
            {
                Ok(rulings) => set_verdict(scores, rulings[0]),
                Err(lapse) => lapses.push(lapse),
            }
        }
        if !rubrics.is_empty() {
            let matters = rubrics
                .iter()
                .map(|it| Matter::Rubric { answer: answer.text.clone(), rubric: it.text.clone() });
            match rule("rubric", matters.collect()).await {
                Ok(rulings) => {
                    let scored =
                        rubrics.iter().zip(&rulings).map(|(rubric, ruling)| (rubric.weight, ruling.score));
                    scores.rubric = Some(100.0 * scoring::rubric(scored));
                }
                Err(lapse) => lapses.push(lapse),
            }
        }
        lapses.pop()
    }
}

fn percent(is_so: bool) -> f64 {
    100.0 * f64::from(is_so)
}

fn set_verdict(scores: &mut Scores, Ruling { score, is_relevant }: Ruling) {
    let verdicts = [score > 0.0, score == 0.0 && is_relevant, !is_relevant];
    [scores.correct, scores.incorrect, scores.not_attempted] = verdicts.map(|it| Some(percent(it)));
}

/// Those that need no further call. A run that failed has no `outcome`.
fn scores(question: &Question, outcome: Option<&Outcome>, is_checked: bool) -> Scores {
    let short = outcome.map_or("", |it| &it.answer.short);
    let of_short = |score: fn(&str, &[String]) -> f64| {
        question.answers.first().map(|_| 100.0 * score(short, &question.answers))
    };
    let found: HashSet<String> =
        outcome.iter().flat_map(|it| &it.graph.evidence).map(|it| page(&it.url)).collect();
    let gold: HashSet<String> = question.gold_urls.iter().map(|url| page(url)).collect();
    let brought = Vec::from_iter(outcome.iter().flat_map(|it| &it.queries).flat_map(|query| &query.evidence));
    let mut seen = HashSet::new();
    let supports = Vec::from_iter(outcome.iter().flat_map(|it| &it.answer.checks).map(|check| check.support));
    let precision = |support: &Support| match support {
        Support::Uncited | Support::Unneeded | Support::Unchecked => None,
        cited => Some(percent(*cited != Support::Unrelated)),
    };
    let recall = |support: &Support| match support {
        Support::Unneeded | Support::Unchecked => None,
        Support::Partly => Some(50.0),
        needed => Some(percent(*needed == Support::Supported)),
    };
    Scores {
        exact_match: of_short(scoring::exact_match),
        f1: of_short(scoring::f1),
        citation_precision: mean(supports.iter().filter_map(precision)),
        citation_recall: mean(supports.iter().filter_map(recall))
            .or((is_checked && supports.is_empty()).then_some(0.0)),
        gold_recall: mean(gold.iter().map(|url| percent(found.contains(url)))),
        duplicates: mean(brought.into_iter().map(|id| percent(!seen.insert(id)))),
        ..Scores::default()
    }
}

/// Benchmarks spell Wikipedia's addresses in many ways.
fn page(url: &str) -> String {
    let url = if url.contains(':') { url.to_owned() } else { format!("https://{url}") };
    address::unescaped(&address::identity(&url.replace(".m.wikipedia.org", ".wikipedia.org")))
}
