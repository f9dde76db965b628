//! Each sentence of an answer keeps only the citations that bear on it, and says so if nothing supports it or a source
//! disputes it. This needs no Judge.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use corrobora_runtime::Failure;
use corrobora_runtime::scope::Scope;
use futures::future::try_join_all;

use super::{Citer, render};
use crate::cited_answer::{CitedAnswer, Statement};
use crate::graph::{GraphBuilder, Sign};
use crate::outcome::Answer;
use crate::profile::Profile;
use crate::run_context::RunContext;
use crate::support::content::{Content, greedy_cover};
use crate::support::premise::{Premise, Premises};
use crate::support::weigh::{self, Candidate, Standing, Weighing};
use crate::support::{self, Verdict};

/// Besides the sources that a sentence cites, this many that share most words with it are checked.
const RELATED_SOURCES: usize = 3;
/// A sentence repeats a claim if it has the claim's values and this share of its words.
const REPEATING_COVERAGE: f32 = 0.75;
/// The most disagreeing sources that are shown after a sentence, and the most sources taken from one claim.
const MAX_DISSENTING: usize = 3;
/// A sentence with one of these words and no value of its own is about the research, as in "the builder is unknown".
const RESEARCH_WORDS: &str =
    "evidence sources unknown unclear mentioned stated specified provided information";

pub(crate) struct Reviewed {
    pub statement: Statement,
    /// A mark such as ` [unsupported]`. It is empty if the sentence is supported.
    pub mark: String,
    /// What the sources that contradict it say.
    pub dissent: Vec<Statement>,
}

pub(crate) async fn review_sentences(
    run: &Arc<RunContext>,
    scope: &Scope,
    original: &CitedAnswer,
) -> Result<Vec<Reviewed>, Failure> {
    let graph = &Arc::new(GraphBuilder::from(&original.graph));
    let ranker = graph.ranker();
    let premises = &Premises::new(graph.evidence());
    let statements = &original.statements;
    let scopes = support::split_budget(run, scope, "cite", statements.len());
    let reviews = statements.iter().zip(&scopes).map(|(Statement { text, evidence }, scope)| {
        let related = Vec::from_iter(ranker.order(text).into_iter().take(RELATED_SOURCES));
        (Review { run, scope, graph, premises, text, content: Content::of(text) }, &evidence[..], related)
    });
    let reviews = Vec::from_iter(reviews);
    let mut reviewed = match run.profile(run.config.writer_role()) {
        Profile::Small => {
            let reviews = reviews.into_iter().map(|(review, cited, related)| review.review(cited, related));
            try_join_all(reviews.collect::<Vec<_>>()).await?
        }
        Profile::Large => {
            let candidates = Vec::from_iter(reviews.iter().map(|(review, cited, related)| Candidate {
                text: review.text.to_owned(),
                sources: [cited, &related[..]].concat(),
            }));
            let weighings = weigh::weigh(run, scope, "cite", graph, &candidates).await?;
            reviews
                .into_iter()
                .zip(weighings)
                .map(|((review, cited, _), it)| review.apply(cited, it))
                .collect()
        }
    };
    // A dispute is named once, at the first sentence that takes a side in it.
    let already_says = |earlier: &Statement, dissent: &Statement| {
        earlier.evidence.contains(&dissent.evidence[0])
            && Content::of(&dissent.text).has_all_values_in(&Content::of(&earlier.text).terms)
    };
    let mut shown = Vec::new();
    for sentence in &mut reviewed {
        sentence.dissent.retain(|dissent| !shown.iter().any(|earlier| already_says(earlier, dissent)));
        shown.extend([&sentence.statement].into_iter().chain(&sentence.dissent).cloned());
    }
    Ok(reviewed)
}

/// Returns the answer with each of the model's sentences replaced by its reviewed form.
pub(crate) fn rewrite(original: &CitedAnswer, reviewed: &[Reviewed]) -> Answer {
    if reviewed.is_empty() {
        return original.answer.clone();
    }
    let mut text = String::new();
    let mut rest = &*original.answer.text;
    for (unreviewed, Reviewed { statement, mark, dissent }) in original.statements.iter().zip(reviewed) {
        let Some((before, after)) = rest.split_once(&render(unreviewed)) else { continue };
        text.extend([before, &render(statement), mark]);
        for other in dissent {
            text += &format!(" Another source disagrees: {}", render(other));
        }
        rest = after;
    }
    text += rest;
    // The text is read again, since the runtime's own sentences may cite sources too.
    let mut seen = HashSet::new();
    let cited = text.split('[').filter_map(|part| part.split_once(']')).map(|(id, _)| id);
    let is_source = |id: &&str| original.graph.evidence.iter().any(|source| source.id == *id);
    let citations = cited.filter(is_source).filter(|id| seen.insert(*id)).map(str::to_owned).collect();
    Answer { text, citations, ..original.answer.clone() }
}

/// The review of one sentence.
struct Review<'a> {
    run: &'a Arc<RunContext>,
    scope: &'a Scope,
    graph: &'a GraphBuilder,
    premises: &'a Premises<'a>,
    text: &'a str,
    content: Content,
}

impl Review<'_> {
    /// Takes a large model's finding as it stands. Without one, the sentence keeps its citations and is marked.
    fn apply(self, cited: &[usize], weighing: Option<Weighing>) -> Reviewed {
        let statement = |evidence| Statement { text: self.text.to_owned(), evidence };
        let Some(Weighing { supporting, contradicting, standing, .. }) = weighing else {
            return Reviewed {
                statement: statement(cited.to_vec()),
                mark: " [unverified]".into(),
                dissent: Vec::new(),
            };
        };
        let mark = match standing {
            Standing::Supported | Standing::Derived | Standing::NoClaim => "",
            _ if supporting.is_empty() => " [unsupported]",
            Standing::Contradicted if !contradicting.is_empty() => "",
            Standing::Contradicted | Standing::Unverified => " [unverified]",
        };
        let against = contradicting.into_iter().filter(|source| !supporting.contains(source));
        let dissent = against.filter_map(|source| self.dissent(source)).take(MAX_DISSENTING).collect();
        Reviewed { statement: statement(supporting), mark: mark.into(), dissent }
    }

    async fn review(self, cited: &[usize], mut related: Vec<usize>) -> Result<Reviewed, Failure> {
        related.retain(|&source| {
            !cited.contains(&source) && support::is_related(&self.premise(&[source]), &self.content)
        });
        let candidates = [cited, &related].concat();
        let scopes = support::split_budget(self.run, self.scope, "source", candidates.len());
        let checks = candidates.chunks(1).zip(&scopes).map(|(source, child)| self.check(child, source));
        let verdicts = try_join_all(checks.collect::<Vec<_>>()).await?;
        let judged = |wanted: Verdict| -> Vec<usize> {
            let matching = candidates.iter().zip(&verdicts).filter(|(_, verdict)| **verdict == wanted);
            matching.map(|(&source, _)| source).collect()
        };

        let mut against = BTreeSet::from_iter(judged(Verdict::Contradicted));
        against.extend(self.sources_by_claims(Sign::Against));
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
            against.into_iter().filter_map(|source| self.dissent(source)).take(MAX_DISSENTING).collect();
        Ok(Reviewed { statement: Statement { text: self.text.to_owned(), evidence }, mark, dissent })
    }

    /// Returns the citations and the mark of a sentence that no single source surely supports.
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
        let cited = agreeing(cited);
        let contributing = self.contributing(&agreeing(candidates));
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
        let partial = Vec::from_iter(BTreeSet::from_iter(self.sources_by_claims(Sign::For)));
        let mark = match self.uncovered_part(&partial) {
            _ if partial.is_empty() && self.is_about_the_research() => String::new(),
            _ if partial.is_empty() => " [unsupported]".into(),
            Some(part) => format!(" [unsupported: {part}]"),
            None => " [unverified]".into(),
        };
        Ok((partial, mark))
    }

    /// With no budget or model left, the rules alone can find a sentence likely.
    async fn check(&self, scope: &Scope, sources: &[usize]) -> Result<Verdict, Failure> {
        let premise = self.premise(sources);
        let checked = support::check(self.run, scope, &premise, self.text, &self.content).await;
        let verdict = scope.tolerate("checking a citation", checked)?;
        let is_likely = || support::may_support(&premise, &self.content);
        Ok(verdict.unwrap_or_else(|| if is_likely() { Verdict::Likely } else { Verdict::Unknown }))
    }

    fn premise(&self, sources: &[usize]) -> Premise {
        self.premises.of(sources, &self.content)
    }

    /// Returns the fewest sources that together hold most of the sentence's words. Each shares more than a name with it.
    fn contributing(&self, candidates: &[usize]) -> Vec<usize> {
        let mut premises = Vec::from_iter(candidates.iter().map(|&source| (source, self.premise(&[source]))));
        premises.retain(|(_, premise)| premise.shares_predicate(&self.content));
        let sets = Vec::from_iter(premises.iter().map(|(_, premise)| &premise.terms));
        let (chosen, _) = greedy_cover(&sets, &self.content.terms, usize::MAX);
        chosen.into_iter().map(|index| premises[index].0).collect()
    }

    /// Returns the sources with arcs of this sign to the claims that the sentence repeats.
    fn sources_by_claims(&self, sign: Sign) -> impl Iterator<Item = usize> {
        let is_repeated = move |&claim: &usize| {
            let content = Content::of(&self.graph.claims()[claim].text);
            content.has_all_values_in(&self.content.terms)
                && content.predicate().any(|term| self.content.terms.contains(term))
                && content.coverage(&self.content.terms) >= REPEATING_COVERAGE
        };
        (0..self.graph.claims().len())
            .filter(move |&claim| self.graph.sources_of(claim, sign).next().is_some())
            .filter(is_repeated)
            .flat_map(move |claim| self.graph.sources_of(claim, sign).take(MAX_DISSENTING))
    }

    /// Returns the part of the sentence from the first to the last word that these sources lack.
    fn uncovered_part(&self, sources: &[usize]) -> Option<String> {
        let terms = self.premise(sources).terms;
        let words = Vec::from_iter(self.text.split(' '));
        let is_uncovered = |word: &&str| !Content::of(word).terms.is_subset(&terms);
        let part =
            words[words.iter().position(is_uncovered)?..=words.iter().rposition(is_uncovered)?].join(" ");
        Some(part.replace(['[', ']'], "").trim_end_matches(['.', ',', '。']).to_owned())
    }

    fn is_about_the_research(&self) -> bool {
        self.content.has_all_values_in(&Content::of(&self.run.question).terms)
            && !self.content.terms.is_disjoint(&Content::of(RESEARCH_WORDS).terms)
    }

    /// Returns the source's quote that conflicts with the sentence.
    fn dissent(&self, source: usize) -> Option<Statement> {
        let premise = self.premise(&[source]);
        let rival = premise.rival(self.text, &self.content).map(|rival| rival.quote);
        let quote = rival.as_deref().or(premise.closest_quote(&self.content))?;
        // The source's own footnote marks would pass for citations.
        let text = format!("“{}”", Citer::new(self.graph).plain(quote).trim_end_matches(['.', '。']));
        Some(Statement { text, evidence: vec![source] })
    }
}
