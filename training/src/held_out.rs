//! Decontamination: finds held-out questions in whatever might be trained on, however they are spelled or framed.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use corrobora_agents::normalise;
use corrobora_eval::datasets::questions::Question;
use corrobora_runtime::conversation::{Conversation, TurnRole};
use regex::Regex;

use crate::Error;

/// Data sets put such labels around a question, as in "Question 3: …" and "… Answer:".
static LABELS: LazyLock<Regex> = LazyLock::new(|| {
    let before = r"(?:(?:question|q|query|problem|prompt|task|instruction|user|human|问题|問題|質問)\s*\d*\s*[:：]|q?\d+[.)]\s)";
    let after = r"\s(?:answer|a|assistant|response|答案)\s*[:：]\W*$";
    Regex::new(&format!(r"(?i)^[\s#*]*{before}|{after}")).expect("the pattern is well formed")
});
static SENTENCE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[.:?!]\s|[\n。：？！]").expect("the pattern is well formed"));

/// A shorter part of a question, such as "Yes" or "Who was it?", does not identify it.
const MIN_WORDS: usize = 4;

/// A question may come with instructions or options. Text that several held-out questions share counts as such.
pub(crate) struct HeldOut {
    /// Each question, and each of its sentences that asks something. These match anywhere in a text.
    phrases: AhoCorasick,
    /// Each question without its first sentences, and without its last. These match only a whole request.
    excerpts: HashSet<String>,
}

/// Returns the text's words without labels, each between spaces.
fn normalised(text: &str) -> String {
    format!(" {} ", normalise::words(&LABELS.replace_all(text, "")).join(" "))
}

impl HeldOut {
    pub fn new(questions: &[Question]) -> Result<Self, Error> {
        let mut interrogatives = Vec::new();
        let mut excerpts = Vec::new();
        for Question { question, .. } in questions {
            let mut start = 0;
            for end in SENTENCE_END.find_iter(&format!("{question}\n")) {
                let (before, after) = question.split_at(end.end().min(question.len()));
                if end.as_str().contains(['?', '？']) {
                    interrogatives.push(normalised(&before[start..]));
                }
                if !after.is_empty() {
                    excerpts.extend([before, after].map(normalised));
                }
                start = before.len();
            }
        }
        let whole = questions.iter().map(|it| normalised(&it.question)).filter(|it| !it.trim().is_empty());
        let phrases = AhoCorasick::new(whole.chain(distinctive(interrogatives)));
        Ok(Self { phrases: phrases.map_err(Error::failed)?, excerpts: distinctive(excerpts) })
    }

    /// `request` is a question or a user's turn.
    pub fn is_in(&self, request: &str) -> bool {
        let request = normalised(request);
        self.phrases.is_match(&request) || self.excerpts.contains(&request)
    }

    /// Searches every turn, whether or not it is in the loss.
    pub fn is_in_conversation(&self, conversation: &Conversation) -> bool {
        let has_phrase = |text: &str| !text.is_empty() && self.phrases.is_match(&normalised(text));
        conversation.messages.iter().any(|turn| {
            let content = &turn.content;
            let is_in_content =
                if turn.role == TurnRole::User { self.is_in(content) } else { has_phrase(content) };
            is_in_content
                || has_phrase(&turn.reasoning_content)
                || turn.tool_calls.iter().any(|call| has_phrase(&call["function"].to_string()))
        })
    }
}

/// Keeps the phrases that are long enough and occur only once.
fn distinctive(phrases: Vec<String>) -> HashSet<String> {
    let mut counts = HashMap::<String, usize>::new();
    for phrase in phrases.into_iter().filter(|it| it.split_whitespace().count() >= MIN_WORDS) {
        *counts.entry(phrase).or_default() += 1;
    }
    counts.into_iter().filter(|(_, count)| *count == 1).map(|(phrase, _)| phrase).collect()
}

#[cfg(test)]
mod tests {
    use corrobora_runtime::model::{Message, Speaker};

    use super::*;

    fn held_out(question: &str) -> HeldOut {
        HeldOut::new(&[Question { question: question.into(), ..Question::default() }]).unwrap()
    }

    fn conversation(turns: [(Speaker, &str); 3]) -> Conversation {
        Conversation::of(&turns.map(|(speaker, text)| Message::new(speaker, text)))
    }

    #[test]
    fn a_question_is_found_under_any_label_or_apostrophe() {
        let framings = [
            "Who built Keel's mill?",
            "who built Keel’s mill",
            "Question: Who built Keel's mill?",
            "Q1:Who built Keelʼs mill?\nAnswer:",
            "7. Who built Keel's mill?",
        ];
        for held in framings {
            assert!(framings.iter().all(|trained| held_out(held).is_in(trained)), "{held}");
            assert!(!held_out(held).is_in("Who built Keel's millpond?"), "{held}");
        }
        for framed in ["Answer briefly. Who built Keel's mill?", "Who built Keel's mill? Give only a name."] {
            assert!(held_out(framed).is_in(framings[0]) && held_out(framings[0]).is_in(framed), "{framed}");
        }
        assert!(held_out("青石大桥是谁建的？").is_in("问题：青石大桥是谁建的"));
        assert!(!held_out("What is topic1?").is_in("What is topic12?"));
    }

    #[test]
    fn a_questions_instructions_and_options_neither_hide_it_nor_hold_out_other_examples() {
        let held =
            held_out("Answer this question for me. Is the bridge older than Keel's mill?\nA. Yes\nB. No");
        assert!(held.is_in("Use the notes.\nQuestion: Is the bridge older than Keel’s mill? Say yes or no."));
        let turns = [
            (Speaker::System, "Answer this question for me."),
            (Speaker::User, "Is it new?"),
            (Speaker::Assistant, "No."),
        ];
        assert!(!held.is_in_conversation(&conversation(turns)));

        let question = |name| Question {
            question: format!("Which of these is true? {name} is old."),
            ..Question::default()
        };
        assert!(!HeldOut::new(&["Leeds", "York"].map(question)).unwrap().is_in(&question("Bath").question));
        assert!(
            held_out("Be brief. Name the builder of Keel's mill.").is_in("Name the builder of Keel's mill")
        );
    }

    #[test]
    fn a_question_in_an_earlier_turn_is_found() {
        let turns =
            [(Speaker::User, "Who built it?"), (Speaker::Assistant, "Ada."), (Speaker::User, "When?")];
        assert!(held_out("Who built it?").is_in_conversation(&conversation(turns)));
        assert!(!held_out("Who sold it?").is_in_conversation(&conversation(turns)));
    }
}
