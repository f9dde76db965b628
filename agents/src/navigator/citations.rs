//! Only this module writes citations, and only of evidence that is in the graph.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::graph::{GraphBuilder, Node};
use crate::text::one_line;

/// What a reader would take for a citation: `[E1, E2]`, `(E1)`, a footnote number, or a URL.
static CITATION: LazyLock<Regex> = LazyLock::new(|| {
    let ids = |id: &str| format!(r"\s*{id}(?:(?:\s*[,;&–-]\s*|\s+and\s+|\s+){id})*\s*");
    let (lettered, evidence, numbers) = (ids(r"[ecs]\s?\d+"), ids(r"e\d+"), ids(r"\^?\d{1,3}"));
    let url = r#"(?:https?://|file://|\bwww\.)[^\s<>"\]]*[^\s<>"\]).,;:!?']"#;
    let pattern = format!(
        r"(?i)\s*(?:[\[【](?:{lettered}|[^\[\]【】]{{0,40}}\be\d+\b[^\[\]【】]{{0,40}})[\]】]|\((?<aside>{evidence})\)|\B\[(?<numbers>{numbers})\]|[(<]?(?<url>{url})[)>]?)"
    );
    Regex::new(&pattern).expect("the pattern is well formed")
});

pub(super) fn dropped(citation: &str) -> String {
    let shown: String = one_line(citation).chars().take(80).collect();
    format!("the model cited {shown}, which is not among the evidence; that citation was dropped")
}

pub(super) struct Citer<'a> {
    graph: &'a GraphBuilder,
    cited: Vec<usize>,
    warnings: BTreeSet<String>,
}

impl<'a> Citer<'a> {
    pub fn new(graph: &'a GraphBuilder) -> Self {
        Self { graph, cited: Vec::new(), warnings: BTreeSet::new() }
    }

    /// The sentence, ending in the citations that exist of those listed and those in its text.
    pub fn cite(&mut self, sentence: &str, ids: &[String]) -> Option<String> {
        let mut sources: Vec<usize> = ids.iter().filter_map(|id| self.resolve(id)).collect();
        let sentence = self.strip(sentence, &mut sources);
        if !sentence.contains(char::is_alphanumeric) {
            return None;
        }
        sources.sort_unstable();
        sources.dedup();
        let body = sentence.trim_end_matches(['.', '。', ' ']);
        let marks: String = sources.iter().map(|&source| format!(" [{}]", Node::Evidence(source))).collect();
        sources.retain(|source| !self.cited.contains(source));
        self.cited.extend(sources);
        let stop = if body.ends_with(['?', '!', '？', '！']) {
            ""
        } else if sentence.ends_with('。') {
            "。"
        } else {
            "."
        };
        Some(format!("{body}{marks}{stop}"))
    }

    /// The text without anything that looks like a citation.
    pub fn plain(&mut self, text: &str) -> String {
        self.strip(text, &mut Vec::new())
    }

    /// The ids cited, in order of first use, and a warning for each citation that was dropped.
    pub fn finish(self) -> (Vec<String>, BTreeSet<String>) {
        (self.cited.into_iter().map(|source| Node::Evidence(source).to_string()).collect(), self.warnings)
    }

    fn strip(&mut self, text: &str, sources: &mut Vec<usize>) -> String {
        let mut text = one_line(text);
        // Again and again, since taking `[E8]` out of `[E[E8]9]` leaves another.
        loop {
            let stripped =
                one_line(&CITATION.replace_all(&text, |found: &Captures| self.replace(found, sources)));
            if stripped == text {
                return text;
            }
            text = stripped;
        }
    }

    fn replace(&mut self, found: &Captures, sources: &mut Vec<usize>) -> String {
        let ids_in = |list: &str| -> Vec<String> {
            list.split(|c: char| !c.is_alphanumeric())
                .filter(|id| id.contains(char::is_numeric))
                .map(str::to_owned)
                .collect()
        };
        let is_quoted = |text: &str| {
            self.graph.evidence().iter().flat_map(|source| &source.quotes).any(|quote| quote.contains(text))
        };
        if let Some(url) = found.name("url").map(|url| url.as_str()) {
            let quotes = self.graph.evidence().iter().flat_map(|source| &source.quotes);
            let mut quoted =
                quotes.filter(|quote| quote.contains(url)).flat_map(|quote| CITATION.captures_iter(quote));
            if quoted.any(|found| found.name("url").is_some_and(|whole| whole.as_str() == url)) {
                return found[0].to_owned();
            }
            match self.graph.evidence_at(url) {
                Some(source) => sources.push(source),
                None => drop(self.warnings.insert(dropped(url))),
            }
        } else if found.name("aside").is_some() && is_quoted(found[0].trim()) {
            // A postal district or a vitamin, say.
            return found[0].to_owned();
        } else {
            sources.extend(ids_in(&found[0]).iter().filter_map(|id| self.resolve(id)));
        }
        String::new()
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
        let (citations, warnings) = citer.finish();
        assert_eq!(citations, ["E2", "E1"]);
        assert_eq!(
            warnings,
            ["E9", "3", "https://example.org/fake", "E8", "E7", "https://example.org/he"].map(dropped).into()
        );
    }
}
