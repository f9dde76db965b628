//! Orders sources so that the two which best answer a question between them come last, next to it.

use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::title_links::Titles;

use crate::graph::Evidence;

/// A pair scores the percentage of the question that it holds. It gains this if one of the two names the other, or if
/// the question names both.
const LINKED: u32 = 30;
/// A pair gains this for each of the two that the question names.
const NAMED: u32 = 8;

/// Returns indices into `sources`, from the least useful to the most.
pub(super) fn order(sources: &[&Evidence], question: &str) -> Vec<usize> {
    let ranker = Ranker::new(sources.iter().map(|source| source.searchable_text()));
    let titles = Titles::new(sources.iter().map(|source| &*source.title));
    let share = ranker.shares(question);
    let is_asked = titles.mentioned_in(question);
    let names = Vec::from_iter(sources.iter().map(|source| titles.mentioned_in(&source.quotes.join("\n"))));
    let pair = |one: usize, other: usize| {
        let are_two = !titles.share_a_name(one, other);
        let asked = u32::from(is_asked[one]) + u32::from(is_asked[other] && are_two);
        let is_linked = are_two && (names[one][other] || names[other][one] || asked == 2);
        // Of a pair, the one that is named most likely holds the answer.
        (share(one, other) + LINKED * u32::from(is_linked) + NAMED * asked, names[other][one])
    };
    let mut order = Vec::from_iter(0..sources.len());
    order.sort_by_cached_key(|&one| {
        (0..sources.len()).filter(|&other| other != one).map(|other| pair(one, other)).max()
    });
    order
}

#[cfg(test)]
mod tests {
    use crate::graph::{GraphBuilder, Quote};

    #[test]
    fn a_source_that_shares_no_word_with_the_question_comes_last_if_the_best_one_names_it() {
        let mut graph = GraphBuilder::default();
        for (title, text) in [
            ("Ada Keel", "She lived in Leeds."),
            ("Dunmore Mill", "The builder was Ada Keel."),
            ("Tarn Mill", "Its builder lived in York."),
            ("Ferry", "It carries cars."),
        ] {
            graph.add_evidence(crate::source_text::SourceName::undated(title, title), &[Quote::new(text)]);
        }
        let sources = Vec::from_iter(graph.evidence());
        assert_eq!(super::order(&sources, "Where was the home of the builder of Dunmore Mill?")[2..], [1, 0]);
    }
}
