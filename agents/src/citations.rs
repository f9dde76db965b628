//! Only this module writes citations, and only of evidence that is in the graph.

pub(crate) mod check;
mod draft;
mod lookalikes;
pub(crate) mod review;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use corrobora_runtime::scope::Scope;
use regex::{Captures, Regex};

use crate::cited_answer::{CitedAnswer, Statement};
use crate::graph::{Claim, ClaimStatus, GraphBuilder, Node, Sign, evidence_ids};
use crate::outcome::Answer;
use crate::text::{join, one_line, regex};
use crate::view;
pub(crate) use draft::AnswerDraft;

const NO_EVIDENCE: &str = "No evidence was found, so this question has no answer here.";
/// The most sources that the fallback answer cites.
const MAX_FALLBACK_SOURCES: usize = 4;
/// A warning shows this much of a citation that was dropped.
const WARNING_CHARACTERS: usize = 80;

/// Matches what a reader would take for a citation: `[E1, E2]`, `(E1)`, a footnote number, or a URL.
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    let ids = |id: &str| format!(r"\s*{id}(?:(?:\s*[,;&–-]\s*|\s+and\s+|\s+){id})*\s*");
    let [lettered, evidence, numbers] = [r"[ecs]\s?\d+", r"e\d+", r"\^?\d{1,3}"].map(ids);
    let url =
        r#"(?:https?://|file://|\bwww\.)[^\s<>"\]“”。，、；！？）」]*[^\s<>"\]“”。，、；！？）」).,;:!?'’]"#;
    let pattern = format!(
        r"(?i)\s*(?:[\[【](?:{lettered}|[^\[\]【】]{{0,40}}\be\d+\b[^\[\]【】]{{0,40}})[\]】]|\((?<aside>{evidence})\)|\B\[(?<numbers>{numbers})\]|[(<]?(?<url>{url})[)>]?)"
    );
    regex(&pattern)
});

fn dropped_warning(citation: &str) -> String {
    let shown: String = one_line(citation).chars().take(WARNING_CHARACTERS).collect();
    format!("the model cited {shown}, which is not among the evidence; that citation was dropped")
}

/// Writes a statement as it appears in an answer, with its citations before the full stop.
fn render(Statement { text, evidence }: &Statement) -> String {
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

/// Turns a model's drafts into cited text, and keeps track of what they cite.
pub(crate) struct Citer<'a> {
    graph: &'a GraphBuilder,
    cited: Vec<usize>,
    statements: Vec<Statement>,
    /// There is one warning for each citation that was dropped.
    warnings: BTreeSet<String>,
    /// The short answer as the model wrote it.
    short: String,
    is_unwritten: bool,
}

impl<'a> Citer<'a> {
    pub fn new(graph: &'a GraphBuilder) -> Self {
        Self {
            graph,
            cited: Vec::new(),
            statements: Vec::new(),
            warnings: BTreeSet::new(),
            short: String::new(),
            is_unwritten: false,
        }
    }

    pub fn paragraph(&mut self, draft: &AnswerDraft) -> String {
        self.warnings.extend(draft.rejected_ids.iter().map(|id| dropped_warning(id)));
        join(draft.sentences.iter().filter_map(|sentence| self.cite(&sentence.text, &sentence.evidence)), " ")
    }

    /// Returns the answer's text and its short form.
    pub fn answer(&mut self, draft: Option<&AnswerDraft>, question: &str) -> (String, String) {
        if self.graph.evidence().is_empty() {
            return (NO_EVIDENCE.into(), String::new());
        }
        self.short = draft.map(|draft| one_line(&draft.short)).unwrap_or_default();
        let text = draft.map(|draft| self.paragraph(draft)).filter(|text| !text.is_empty());
        self.is_unwritten = text.is_none();
        let short = self.plain(&self.short.clone());
        (text.or_else(|| self.fallback_answer(question)).unwrap_or_default(), short)
    }

    /// When the model writes nothing, the answer cites the best claim, or else the first sources.
    fn fallback_answer(&mut self, question: &str) -> Option<String> {
        let graph = self.graph;
        let best = view::claims_in_order(graph, question).into_iter().find_map(|index| {
            let Claim { status, text, .. } = &graph.claims()[index];
            let ids = evidence_ids(graph.sources_of(index, Sign::For).take(MAX_FALLBACK_SOURCES));
            if *status == ClaimStatus::Contradicted || ids.is_empty() {
                return None;
            }
            self.cite(&format!("No answer was written. The closest claim is {status}: {text}"), &ids)
        });
        let ids = evidence_ids(0..graph.evidence().len().min(MAX_FALLBACK_SOURCES));
        let text = best.or_else(|| self.cite("No answer was written, but some evidence was found.", &ids));
        // These words are the runtime's, so they earn the model nothing.
        self.statements.clear();
        text
    }

    /// Returns the sentence followed by its valid citations, taken from `ids` and from its own text.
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
        Some(render(self.statements.push_mut(statement)))
    }

    /// Returns the text without anything that looks like a citation.
    pub fn plain(&mut self, text: &str) -> String {
        self.strip(text, &mut Vec::new())
    }

    /// Completes the answer. `text` must be made of what this citer has written.
    pub fn finish(self, scope: &Scope, text: String, short: String) -> CitedAnswer {
        self.warnings.iter().for_each(|warning| scope.warn(warning));
        if self.cited.is_empty() && !self.graph.evidence().is_empty() {
            scope.warn("the answer cites no evidence");
        }
        CitedAnswer {
            answer: Answer {
                text,
                short,
                citations: evidence_ids(self.cited),
                checks: Vec::new(),
                unwritten: self.is_unwritten,
            },
            graph: self.graph.to_graph(),
            statements: self.statements,
            invented_citations: self.warnings.len(),
        }
    }

    fn strip(&mut self, text: &str, sources: &mut Vec<usize>) -> String {
        let mut text = one_line(text);
        // One pass is not enough, since taking `[E8]` out of `[E[E8]9]` leaves another citation.
        loop {
            let replaced =
                CITATION.replace_all(&text, |found: &Captures| self.replace(&text, found, sources));
            let stripped = one_line(&replaced);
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
                None => drop(self.warnings.insert(dropped_warning(url))),
            }
        } else {
            let ids =
                found[0].split(|c: char| !c.is_alphanumeric()).filter(|id| id.contains(char::is_numeric));
            sources.extend(ids.filter_map(|id| self.resolve(id)));
        }
        String::new()
    }

    /// Whether a match of the citation pattern is really a part of what `text` says.
    fn is_own_text(&self, text: &str, found: &Captures) -> bool {
        let written = found[0].trim();
        let span = found.get_match().range();
        let mut quotes = self.graph.evidence().iter().flat_map(|source| &source.quotes);
        let is_the_answer = written == self.short.trim_end_matches(['.', '。']);
        if let Some(url) = found.name("url").map(|url| url.as_str()) {
            is_the_answer && self.graph.evidence_at(url).is_some()
                || quotes.any(|quote| lookalikes::holds_url(quote, url))
        } else if let Some(numbers) = found.name("numbers").map(|numbers| numbers.as_str()) {
            let is_list = lookalikes::split_numbers(numbers).count() > 1;
            let unspaced = |text: &str| text.replace(char::is_whitespace, "");
            is_the_answer
                || !lookalikes::is_footnote(&text[..span.start], numbers, &text[span.end..])
                || is_list && quotes.any(|quote| unspaced(quote).contains(&unspaced(written)))
        } else {
            // It may be a postal district, a vitamin or a molecule, but an evidence id in square brackets never is.
            let may_be_text = found.name("aside").is_some() || !written.contains(['E', 'e']);
            may_be_text && quotes.any(|quote| quote.contains(written))
        }
    }

    fn resolve(&mut self, id: &str) -> Option<usize> {
        match id.parse() {
            Ok(Node::Evidence(source)) if source < self.graph.evidence().len() => Some(source),
            _ => {
                self.warnings.insert(dropped_warning(id));
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Quote;
    use crate::source_text::SourceName;

    #[test]
    fn real_citations_move_to_the_end_and_invented_ones_are_dropped_with_a_warning() {
        let mut graph = GraphBuilder::default();
        let quote = Quote::new("Write to https://example.org/help in Stepney (E1).");
        graph.add_evidence(SourceName::undated("https://example.org/a", "A"), &[quote]);
        graph.add_evidence(SourceName::undated("https://example.org/b", "B"), &[]);
        let mut citer = Citer::new(&graph);
        let mut cite = |text| citer.cite(text, &[]).unwrap();

        assert_eq!(cite("It burned [e2, E9] in 1901 [3]."), "It burned in 1901 [E2].");
        assert_eq!(cite("See (https://example.org/a/) and https://example.org/fake."), "See and [E1].");
        assert_eq!(cite("Nested [E[E8]7] and cells[0]"), "Nested and cells[0].");
        let quoted = "Ask https://example.org/help in Stepney (E1).";
        assert_eq!(cite(quoted), quoted);
        let loose = "Loosely [Source: E9] put [see E2], at https://example.org/he.";
        assert_eq!(cite(loose), "Loosely put, at [E2].");
        assert_eq!(citer.cited, [1, 0]);
        let dropped = ["E9", "3", "https://example.org/fake", "E8", "E7", "https://example.org/he"];
        assert_eq!(citer.warnings, dropped.map(dropped_warning).into());
    }

    #[test]
    fn an_answers_own_brackets_and_addresses_stay() {
        let mut graph = GraphBuilder::default();
        let quotes = [
            "Forms are at example.org/Forms/, and at https://example.org/wiki/Mill_(Leeds).",
            "网址是https://example.org/zh。The pH stays roughly [6,8] for [C60].",
        ];
        graph.add_evidence(SourceName::undated("https://example.org/a", "A"), &quotes.map(Quote::new));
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
