//! Each sentence of an answer keeps only the citations that bear on it, and says so if nothing supports it or a source
//! disputes it. This needs no Judge.

use std::collections::BTreeSet;
use std::sync::Arc;

use corrobora_retrieval::relevance::Ranker;
use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;

use super::{Citer, written_out};
use crate::cited_answer::{CitedAnswer, Statement};
use crate::graph::{GraphBuilder, Node, Sign};
use crate::outcome::Answer;
use crate::run_context::RunContext;
use crate::support::content::Content;
use crate::support::premise::Premise;
use crate::support::{self, Verdict};
use crate::view;

/// Beside those that a sentence cites, so many sources that share most words with it are checked.
const RELATED_SOURCES: usize = 3;
/// A sentence repeats a claim if it has the claim's values and this share of its words.
const REPEATING_COVERAGE: f32 = 0.75;
const MOST_DISSENTING: usize = 3;
/// A sentence with no value of its own that has one of these speaks of the research, as in "no source says who built it".
const RESEARCH_WORDS: &str =
    "evidence sources unknown unclear mentioned stated specified provided information";

pub(crate) struct Reviewed {
    pub statement: Statement,
    /// Such as ` [unsupported]`. Empty if it is supported.
    pub mark: String,
    /// What the sources that contradict it say.
    pub dissent: Vec<Statement>,
}

pub(crate) async fn sentences(
    run_context: &Arc<RunContext>,
    scope: &Scope,
    written: &CitedAnswer,
) -> Result<Vec<Reviewed>, Failure> {
    let graph = GraphBuilder::from(&written.graph);
    let ranker = Ranker::new(graph.evidence().iter().map(view::searchable));
    let useful = scope.cost_of(run_context.method.author(), scope.context_tokens() / 2, 0);
    let places = scope.allot("cite", written.statements.len(), useful);
    let reviews = written.statements.iter().zip(&places).map(|(statement, scope)| {
        let review = Review {
            run_context,
            scope,
            graph: &graph,
            text: &statement.text,
            content: Content::of(&statement.text),
        };
        review.run(
            &statement.evidence,
            ranker.order(&statement.text).into_iter().take(RELATED_SOURCES).collect(),
        )
    });
    let mut reviewed = try_join_all(reviews.collect::<Vec<_>>()).await?;
    // A dispute is named once, at the first sentence that takes a side in it.
    let mut given = Vec::new();
    for sentence in &mut reviewed {
        let is_in = |given: &Statement, dissent: &Statement| {
            given.evidence.contains(&dissent.evidence[0])
                && Content::of(&dissent.text)
                    .values_missing_from(&Content::of(&given.text).terms)
                    .next()
                    .is_none()
        };
        sentence.dissent.retain(|dissent| !given.iter().any(|given| is_in(given, dissent)));
        given.extend([&sentence.statement].into_iter().chain(&sentence.dissent).cloned());
    }
    Ok(reviewed)
}

/// The answer, with each of the model's sentences replaced by its reviewed form.
pub(crate) fn rewritten(written: &CitedAnswer, reviewed: &[Reviewed]) -> Answer {
    if reviewed.is_empty() {
        return written.answer.clone();
    }
    let (mut text, mut rest, mut citations) = (String::new(), &*written.answer.text, Vec::new());
    for (original, Reviewed { statement, mark, dissent }) in written.statements.iter().zip(reviewed) {
        let Some((before, after)) = rest.split_once(&written_out(original)) else { continue };
        text.extend([before, &written_out(statement), mark]);
        for other in dissent {
            text += &format!(" Another source disagrees: {}", written_out(other));
        }
        for &source in [statement].into_iter().chain(dissent).flat_map(|it| &it.evidence) {
            let id = Node::Evidence(source).to_string();
            if !citations.contains(&id) {
                citations.push(id);
            }
        }
        rest = after;
    }
    Answer { text: text + rest, citations, ..written.answer.clone() }
}

struct Review<'a> {
    run_context: &'a Arc<RunContext>,
    scope: &'a Scope,
    graph: &'a GraphBuilder,
    text: &'a str,
    content: Content,
}

impl Review<'_> {
    async fn run(self, cited: &[usize], mut related: Vec<usize>) -> Result<Reviewed, Failure> {
        related.retain(|&source| {
            !cited.contains(&source) && support::is_related(&self.premise(&[source]), &self.content)
        });
        let candidates = [cited, &related].concat();
        let useful = self.scope.cost_of(self.run_context.method.author(), self.scope.context_tokens() / 2, 0);
        let places = self.scope.allot("source", candidates.len(), useful);
        let checks = candidates.chunks(1).zip(&places).map(|(source, place)| self.check(place, source));
        let verdicts = try_join_all(checks.collect::<Vec<_>>()).await?;
        let judged = |wanted: Verdict| {
            Vec::from_iter(
                candidates.iter().zip(&verdicts).filter(|(_, it)| **it == wanted).map(|(&source, _)| source),
            )
        };

        let mut against = BTreeSet::from_iter(
            judged(Verdict::Contradicted).into_iter().chain(self.by_claims(Sign::Against)),
        );
        let mut supporting = judged(Verdict::Supported);
        let (mut evidence, mark) = if supporting.is_empty() {
            self.support_in_parts(cited, &candidates, &against, judged(Verdict::Likely)).await?
        } else {
            // Sources are added only to a sentence whose own citations fail it.
            if supporting.iter().any(|source| cited.contains(source)) {
                supporting.retain(|source| cited.contains(source));
            }
            (supporting, String::new())
        };
        evidence.sort_unstable();
        against.retain(|source| !evidence.contains(source));
        let dissent =
            against.into_iter().filter_map(|source| self.dissent(source)).take(MOST_DISSENTING).collect();
        Ok(Reviewed { statement: Statement { text: self.text.to_owned(), evidence }, mark, dissent })
    }

    /// The citations and the mark of a sentence that no one source surely supports.
    async fn support_in_parts(
        &self,
        cited: &[usize],
        candidates: &[usize],
        against: &BTreeSet<usize>,
        likely: Vec<usize>,
    ) -> Result<(Vec<usize>, String), Failure> {
        // A source that contradicts the sentence cannot supply a part of it.
        let agreeing = |sources: &[usize]| {
            Vec::from_iter(sources.iter().copied().filter(|source| !against.contains(source)))
        };
        let (cited, contributing) = (agreeing(cited), self.contributing(&agreeing(candidates)));
        let mut unsure = likely;
        if contributing.len() > 1 {
            match self.check(&self.scope.child("contributing"), &contributing).await? {
                Verdict::Supported => return Ok((contributing, String::new())),
                Verdict::Likely => unsure = contributing.clone(),
                Verdict::Contradicted | Verdict::Unknown => {}
            }
        }
        // A comparison or a translation rests on sources that share few of its words.
        let is_untried = cited.len() > 1 && cited.iter().any(|source| !contributing.contains(source));
        if unsure.is_empty()
            && is_untried
            && self.check(&self.scope.child("cited"), &cited).await? == Verdict::Supported
        {
            return Ok((cited, String::new()));
        }
        if !unsure.is_empty() {
            return Ok((unsure, " [unverified]".into()));
        }
        let partial = Vec::from_iter(BTreeSet::from_iter(self.by_claims(Sign::For)));
        let mark = match self.uncovered_part(&partial) {
            _ if partial.is_empty() && self.is_about_the_research() => String::new(),
            _ if partial.is_empty() => " [unsupported]".into(),
            Some(part) => format!(" [unsupported: {part}]"),
            None => " [unverified]".into(),
        };
        Ok((partial, mark))
    }

    /// With no budget or model left, the rules alone can find a sentence likely.
    async fn check(&self, place: &Scope, sources: &[usize]) -> Result<Verdict, Failure> {
        let evidence = Vec::from_iter(sources.iter().map(|&source| &self.graph.evidence()[source]));
        let verdict = place.tolerate(
            "checking a citation",
            support::check(self.run_context, place, &evidence, self.text).await,
        )?;
        let is_likely = || support::may_support(&self.premise(sources), &self.content);
        Ok(verdict.unwrap_or_else(|| if is_likely() { Verdict::Likely } else { Verdict::Unknown }))
    }

    fn premise(&self, sources: &[usize]) -> Premise {
        Premise::new(
            &Vec::from_iter(sources.iter().map(|&source| &self.graph.evidence()[source])),
            &self.content,
        )
    }

    /// The fewest sources that between them hold most of its words. Each shares more with it than a name.
    fn contributing(&self, candidates: &[usize]) -> Vec<usize> {
        let mut premises = Vec::from_iter(candidates.iter().map(|&source| (source, self.premise(&[source]))));
        premises.retain(|(_, premise)| premise.shares_predicate(&self.content));
        let (mut chosen, mut open) = (Vec::new(), self.content.terms.clone());
        loop {
            let gain = |(_, premise): &&(usize, Premise)| premise.terms.intersection(&open).count();
            let Some((source, premise)) =
                premises.iter().rev().max_by_key(gain).filter(|best| gain(best) > 0)
            else {
                return chosen;
            };
            open.retain(|term| !premise.terms.contains(term));
            chosen.push(*source);
        }
    }

    /// The sources with arcs of this sign to the claims that the sentence repeats.
    fn by_claims(&self, sign: Sign) -> impl Iterator<Item = usize> {
        let is_repeated = move |&claim: &usize| {
            let content = Content::of(&self.graph.claims()[claim].text);
            content.values_missing_from(&self.content.terms).next().is_none()
                && content.predicate().any(|term| self.content.terms.contains(term))
                && content.coverage(&self.content.terms) >= REPEATING_COVERAGE
        };
        let linked = (0..self.graph.claims().len())
            .filter(move |&claim| view::sources_of(self.graph, claim, sign).next().is_some());
        linked
            .filter(is_repeated)
            .flat_map(move |claim| view::sources_of(self.graph, claim, sign).take(MOST_DISSENTING))
    }

    /// From the first to the last word that these sources lack.
    fn uncovered_part(&self, sources: &[usize]) -> Option<String> {
        let terms = self.premise(sources).terms;
        let words = Vec::from_iter(self.text.split(' '));
        let is_uncovered = |word: &&str| !Content::of(word).terms.is_subset(&terms);
        let part =
            words[words.iter().position(is_uncovered)?..=words.iter().rposition(is_uncovered)?].join(" ");
        Some(part.replace(['[', ']'], "").trim_end_matches(['.', ',', '。']).to_owned())
    }

    fn is_about_the_research(&self) -> bool {
        self.content.values_missing_from(&Content::of(&self.run_context.question).terms).next().is_none()
            && !self.content.terms.is_disjoint(&Content::of(RESEARCH_WORDS).terms)
    }

    /// The source's quote that conflicts with the sentence.
    fn dissent(&self, source: usize) -> Option<Statement> {
        let premise = self.premise(&[source]);
        let rival = premise.rival(self.text, &self.content).map(|rival| rival.quote);
        let quote = rival.as_deref().or(premise.closest_quote(&self.content))?;
        // The source's own note marks would pass for citations.
        let text = format!("“{}”", Citer::new(self.graph).plain(quote).trim_end_matches(['.', '。']));
        Some(Statement { text, evidence: vec![source] })
    }
}
