//! Finds held-out questions in whatever might be trained on, however they are spelled or framed.

use std::collections::HashSet;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use corrobora_agents::questions::Question;
use corrobora_agents::scoring;
use corrobora_runtime::conversation::Conversation;
use regex::Regex;

use crate::Error;

/// What data sets put around a question, as in "Question 3: …" and "… Answer:".
static LABELS: LazyLock<Regex> = LazyLock::new(|| {
    let before = r"(?:(?:question|q|query|problem|prompt|task|instruction|user|human|问题|問題|質問)\s*\d*\s*[:：]|q?\d+[.)]\s)";
    let after = r"\s(?:answer|a|assistant|response|答案)\s*[:：]\W*$";
    Regex::new(&format!(r"(?i)^[\s#*]*{before}|{after}")).expect("the pattern is well formed")
});
static SENTENCE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[.:?!]\s|[\n。：？！]").expect("the pattern is well formed"));

pub(crate) struct HeldOut {
    questions: AhoCorasick,
    /// Each question without its first sentences, and without its last, which may be instructions.
    excerpts: HashSet<String>,
}

/// Its words, each between spaces.
fn wording(text: &str) -> String {
    format!(" {} ", scoring::words(&LABELS.replace_all(text, "")).join(" "))
}

impl HeldOut {
    pub fn new(questions: &[Question]) -> Result<Self, Error> {
        let mut excerpts = HashSet::new();
        for Question { question, .. } in questions {
            for end in SENTENCE_END.find_iter(question) {
                excerpts.extend([&question[..end.end()], &question[end.end()..]].map(wording));
            }
        }
        excerpts.retain(|excerpt| !excerpt.trim().is_empty());
        let wordings = questions.iter().map(|it| wording(&it.question)).filter(|it| !it.trim().is_empty());
        let questions = AhoCorasick::new(wordings).map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Self { questions, excerpts })
    }

    pub fn is_in(&self, text: &str) -> bool {
        let wording = wording(text);
        self.questions.is_match(&wording) || self.excerpts.contains(&wording)
    }

    /// In any turn, whether or not that is learned.
    pub fn is_in_conversation(&self, conversation: &Conversation) -> bool {
        conversation.messages.iter().any(|turn| {
            let calls_with_it =
                || turn.tool_calls.iter().any(|call| self.is_in(&call["function"].to_string()));
            self.is_in(&turn.content) || self.is_in(&turn.reasoning_content) || calls_with_it()
        })
    }
}

#[cfg(test)]
mod tests {
    use corrobora_runtime::model::{Message, Speaker};

    use super::*;

    fn held_out(question: &str) -> HeldOut {
        HeldOut::new(&[Question { question: question.into(), ..Question::default() }]).unwrap()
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
    fn a_question_in_an_earlier_turn_is_found() {
        let turns =
            [(Speaker::User, "Who built it?"), (Speaker::Assistant, "Ada."), (Speaker::User, "When?")];
        let conversation = Conversation::of(&turns.map(|(speaker, text)| Message::new(speaker, text)));
        assert!(held_out("Who built it?").is_in_conversation(&conversation));
        assert!(!held_out("Who sold it?").is_in_conversation(&conversation));
    }
}
