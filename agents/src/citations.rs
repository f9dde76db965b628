//! Only this module writes citations, and only of evidence that is in the graph.

pub(crate) mod check;
mod lookalikes;
mod passage;
pub(crate) mod review;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use corrobora_runtime::scope::Scope;
use regex::{Captures, Regex};

use crate::cited_answer::{CitedAnswer, Statement};
use crate::graph::{ClaimStatus, GraphBuilder, Node, Sign};
use crate::outcome::Answer;
use crate::text::{joined, one_line};
use crate::view;
pub(crate) use passage::{AnswerDraft, TOKENS_PER_SENTENCE};

/// What a reader would take for a citation: `[E1, E2]`, `(E1)`, a footnote number, or a URL.
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    let ids = |id: &str| format!(r"\s*{id}(?:(?:\s*[,;&–-]\s*|\s+and\s+|\s+){id})*\s*");
    let (lettered, evidence, numbers) = (ids(r"[ecs]\s?\d+"), ids(r"e\d+"), ids(r"\^?\d{1,3}"));
    let url =
        r#"(?:https?://|file://|\bwww\.)[^\s<>"\]“”。，、；！？）」]*[^\s<>"\]“”。，、；！？）」).,;:!?'’]"#;
    let pattern = format!(
        r"(?i)\s*(?:[\[【](?:{lettered}|[^\[\]【】]{{0,40}}\be\d+\b[^\[\]【】]{{0,40}})[\]】]|\((?<aside>{evidence})\)|\B\[(?<numbers>{numbers})\]|[(<]?(?<url>{url})[)>]?)"
    );
    Regex::new(&pattern).expect("the pattern is well formed")
});

pub(crate) const NO_EVIDENCE: &str = "No evidence was found, so this question has no answer here.";

fn dropped(citation: &str) -> String {
    let shown: String = one_line(citation).chars().take(80).collect();
    format!("the model cited {shown}, which is not among the evidence; that citation was dropped")
}

/// As it stands in an answer.
fn written_out(Statement { text, evidence }: &Statement) -> String {
    let body = text.trim_end_matches(['.', '。', ' ']);
    let marks: String = evidence.iter().map(|&source| format!(" [{}]", Node::Evidence(source))).collect();
    let stop = if body.ends_with(['?', '!', '？', '！']) {
        ""
    } else if text.ends_with('。') {
        "。"
    } else {
        "."
    };
    format!("{body}{marks}{stop}")
}

pub(crate) struct Citer<'a> {
    graph: &'a GraphBuilder,
    cited: Vec<usize>,
    statements: Vec<Statement>,
    /// One for each citation that was dropped.
    warnings: BTreeSet<String>,
    /// The short answer as the model wrote it.
    short: String,
}

impl<'a> Citer<'a> {
    pub fn new(graph: &'a GraphBuilder) -> Self {
        Self {
            graph,
            cited: Vec::new(),
            statements: Vec::new(),
            warnings: BTreeSet::new(),
            short: String::new(),
        }
    }

    pub fn paragraph(&mut self, passage: &AnswerDraft) -> String {
        self.warnings.extend(passage.refused.iter().map(|id| dropped(id)));
        joined(
            passage.sentences.iter().filter_map(|sentence| self.cite(&sentence.text, &sentence.evidence)),
            " ",
        )
    }

    /// Its text and its short form.
    pub fn answer(&mut self, written: Option<&AnswerDraft>, question: &str) -> (String, String) {
        self.short = written.map(|written| one_line(&written.short)).unwrap_or_default();
        let text = written.map(|written| self.paragraph(written)).filter(|text| !text.is_empty());
        let short = self.plain(&self.short.clone());
        (text.or_else(|| self.stand_in(question)).unwrap_or_default(), short)
    }

    /// When the model writes nothing, the claim that stands best, or else the sources.
    fn stand_in(&mut self, question: &str) -> Option<String> {
        let (graph, id) = (self.graph, |source| Node::Evidence(source).to_string());
        let claims = view::claims_in_order(graph, question).into_iter();
        let best = claims
            .filter(|&claim| graph.claims()[claim].status != ClaimStatus::Contradicted)
            .find_map(|claim| {
                let sources: Vec<String> =
                    view::sources_of(graph, claim, Sign::For).take(4).map(id).collect();
                let claim = &graph.claims()[claim];
                let lead = format!("No answer was written. The closest claim is {}:", claim.status);
                (!sources.is_empty()).then(|| self.cite(&format!("{lead} {}", claim.text), &sources))?
            });
        let sources: Vec<String> = (0..graph.evidence().len().min(4)).map(id).collect();
        let text =
            best.or_else(|| self.cite("No answer was written, but some evidence was found.", &sources));
        // These words are the runtime's, so they earn the model nothing.
        self.statements.clear();
        text
    }

    /// The sentence, ending in the citations that exist of those listed and those in its text.
    fn cite(&mut self, sentence: &str, ids: &[String]) -> Option<String> {
        let mut sources: Vec<usize> = ids.iter().filter_map(|id| self.resolve(id)).collect();
        let sentence = self.strip(sentence, &mut sources);
        if !sentence.contains(char::is_alphanumeric) {
            return None;
        }
        sources.sort_unstable();
        sources.dedup();
        let statement = Statement { text: sentence, evidence: sources.clone() };
        sources.retain(|source| !self.cited.contains(source));
        self.cited.extend(sources);
        Some(written_out(self.statements.push_mut(statement)))
    }

    /// The text without anything that looks like a citation.
    pub fn plain(&mut self, text: &str) -> String {
        self.strip(text, &mut Vec::new())
    }

    /// `text` is made of what this has written.
    pub fn finish(self, scope: &Scope, text: String, short: String) -> CitedAnswer {
        self.warnings.iter().for_each(|warning| scope.warn(warning));
        if self.cited.is_empty() && !self.graph.evidence().is_empty() {
            scope.warn("the answer cites no evidence");
        }
        let citations = self.cited.into_iter().map(|source| Node::Evidence(source).to_string()).collect();
        CitedAnswer {
            answer: Answer { text, short, citations, checks: Vec::new() },
            graph: self.graph.to_graph(),
            statements: self.statements,
            invented_citations: self.warnings.len(),
        }
    }

    fn strip(&mut self, text: &str, sources: &mut Vec<usize>) -> String {
        let mut text = one_line(text);
        // Again and again, since taking `[E8]` out of `[E[E8]9]` leaves another.
        loop {
            let stripped = one_line(
                &CITATION.replace_all(&text, |found: &Captures| self.replace(&text, found, sources)),
            );
            if stripped == text {
                return text;
            }
            text = stripped;
        }
    }

    fn replace(&mut self, text: &str, found: &Captures, sources: &mut Vec<usize>) -> String {
        if self.is_own_text(text, found) {
            return found[0].to_owned();
        }
        if let Some(url) = found.name("url").map(|url| url.as_str()) {
            match self.graph.evidence_at(url) {
                Some(source) => sources.push(source),
                None => drop(self.warnings.insert(dropped(url))),
            }
        } else {
            let ids =
                found[0].split(|c: char| !c.is_alphanumeric()).filter(|id| id.contains(char::is_numeric));
            sources.extend(ids.filter_map(|id| self.resolve(id)));
        }
        String::new()
    }

    /// Whether what looks like a citation is a part of what `text` says.
    fn is_own_text(&self, text: &str, found: &Captures) -> bool {
        let (written, place) = (found[0].trim(), found.get_match().range());
        let mut quotes = self.graph.evidence().iter().flat_map(|source| &source.quotes);
        let is_the_answer = written == self.short.trim_end_matches(['.', '。']);
        if let Some(url) = found.name("url").map(|url| url.as_str()) {
            is_the_answer && self.graph.evidence_at(url).is_some()
                || quotes.any(|quote| lookalikes::holds_url(quote, url))
        } else if let Some(numbers) = found.name("numbers").map(|numbers| numbers.as_str()) {
            let is_list = numbers.split(|c: char| !c.is_numeric()).filter(|it| !it.is_empty()).count() > 1;
            let unspaced = |text: &str| text.replace(char::is_whitespace, "");
            is_the_answer
                || !lookalikes::is_footnote(&text[..place.start], numbers, &text[place.end..])
                || is_list && quotes.any(|quote| unspaced(quote).contains(&unspaced(written)))
        } else {
            // A postal district, a vitamin or a molecule, say. In square brackets, an evidence id is always a citation.
            let may_be_text = found.name("aside").is_some() || !written.contains(['E', 'e']);
            may_be_text && quotes.any(|quote| quote.contains(written))
        }
    }

    fn resolve(&mut self, id: &str) -> Option<usize> {
        match id.parse() {
            Ok(Node::Evidence(source)) if source < self.graph.evidence().len() => Some(source),
            _ => {
                self.warnings.insert(dropped(id));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_citations_move_to_the_end_and_invented_ones_are_dropped_with_a_warning() {
        let mut graph = GraphBuilder::default();
        graph.add_evidence(
            "https://example.org/a",
            "A",
            &[crate::graph::Quote {
                text: "Write to https://example.org/help in Stepney (E1).".into(),
                page: None,
            }],
        );
        graph.add_evidence("https://example.org/b", "B", &[]);
        let mut citer = Citer::new(&graph);
        let mut cite = |text| citer.cite(text, &[]).unwrap();

        assert_eq!(cite("It burned [e2, E9] in 1901 [3]."), "It burned in 1901 [E2].");
        assert_eq!(cite("See (https://example.org/a/) and https://example.org/fake."), "See and [E1].");
        assert_eq!(cite("Nested [E[E8]7] and cells[0]"), "Nested and cells[0].");
        assert_eq!(
            cite("Ask https://example.org/help in Stepney (E1)."),
            "Ask https://example.org/help in Stepney (E1)."
        );
        assert_eq!(
            cite("Loosely [Source: E9] put [see E2], at https://example.org/he."),
            "Loosely put, at [E2]."
        );
        assert_eq!(citer.cited, [1, 0]);
        assert_eq!(
            citer.warnings,
            ["E9", "3", "https://example.org/fake", "E8", "E7", "https://example.org/he"].map(dropped).into()
        );
    }

    #[test]
    fn an_answers_own_brackets_and_addresses_stay() {
        let mut graph = GraphBuilder::default();
        let quotes = [
            "Forms are at example.org/Forms/, and at https://example.org/wiki/Mill_(Leeds).",
            "网址是https://example.org/zh。The pH stays roughly [6,8] for [C60].",
        ];
        let quotes = quotes.map(|text| crate::graph::Quote { text: text.into(), page: None });
        graph.add_evidence("https://example.org/a", "A", &quotes);
        let answer = |text: &str, short: &str| {
            let written = serde_json::json!({"sentences": [{"text": text, "evidence": []}], "short": short});
            Citer::new(&graph).answer(Some(&serde_json::from_value(written).unwrap()), "Where?")
        };
        for own in [
            "the interval [2, 7]",
            "[2, 7]",
            "[3]",
            "x = [3]",
            "roughly [0, 1]",
            "[[1, 2], [3, 4]]",
            "`[1, 2, 3]`",
            "Answer: [2, 7]",
            "roughly [6, 8]",
            "a [60]fullerene",
            "[C60]",
            "https://example.org/a",
            "https://www.example.org/Forms",
            "https://example.org/wiki/Mill_(Leeds)",
            "https://example.org/zh",
        ] {
            let sentence = format!("They report {own}.");
            assert_eq!(answer(&sentence, own), (sentence, own.into()));
        }
        for cited in
            ["1901 [3]", "1901 [1, 2]", "1901 [E9]", "1901 https://example.org/Form", "1901 www.ample.org/zh"]
        {
            assert_eq!(answer(cited, cited), ("1901.".into(), "1901".into()));
        }
        for short in ["[1, 3] ∪ [5, 7]", "[2, 7] inclusive", "[2, 7] and [8, 9]", "[2, 7]。"] {
            assert_eq!(answer("So", short).1, short);
        }
        for cited in [
            "As shown in [1], it fell.",
            "According to [1, 2], it fell.",
            "See the sources at [1, 2] and [3, 4].",
            "It fell.[3]It burned [3, 1].",
            "它建于1874年。[3]后来被烧毁。",
            "It lies near the mountain range [4].",
        ] {
            assert!(!answer(cited, "").0.contains('['), "{cited}");
        }
        assert_eq!(answer("See", "https://example.org/fake").1, "");
    }
}
