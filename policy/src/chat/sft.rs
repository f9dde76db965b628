//! Turns a conversation into SFT sequences: token ids with a loss mask.
//!
//! The template writes the replies too, and the text is tokenized whole, as in `transformers`. The loss is on
//! what follows each trained turn's generation prompt, up to and including its end-of-turn token.

use std::ops::Range;

use chrono::NaiveDate;
use corrobora_runtime::conversation::{Conversation, Turn, TurnRole};
use serde_json::Value;

use super::{ChatTemplate, Renderer};
use crate::Token;
use crate::vocabulary::Vocabulary;

const THINK: &str = "<think>";
const END_OF_THINKING: &str = "</think>";
/// This stands for a reply, to find what the template writes around one.
const PLACEHOLDER: &str = "Qz7replyX";

/// How tags such as `<think>` and `<tool_call>` in a conversation are tokenized, if the model has special
/// tokens for them. The special tokens that frame a turn are always treated as plain text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialTokens {
    /// The tags are plain text, as in a run, whose prompts quote sources.
    Text,
    Tokens,
}

struct Transcript {
    text: String,
    /// The byte ranges of the replies that are trained on.
    spans: Vec<Range<usize>>,
}

impl ChatTemplate {
    /// Returns one sequence, unless the template writes a reply differently once other turns follow it. Such
    /// a reply gets a sequence of its own, which ends with it.
    pub fn training_sequences(
        &self,
        vocabulary: &Vocabulary,
        conversation: &Conversation,
        markup: SpecialTokens,
        date: NaiveDate,
    ) -> Result<Vec<Vec<Token>>, String> {
        let mut renderer = self.renderer(date);
        let special_tokens = match markup {
            SpecialTokens::Text => vocabulary.special_tokens.clone(),
            SpecialTokens::Tokens => framing_tokens(&renderer, vocabulary)?,
        };
        let conversation = self.capabilities.adapt(escaped(conversation, &special_tokens));
        let trained =
            Vec::from_iter((0..conversation.messages.len()).filter(|&at| conversation.is_in_loss(at)));
        let Conversation { messages: turns, tools, chat_template_kwargs } = conversation;
        if markup == SpecialTokens::Tokens {
            let thinks = trained.iter().any(|&at| has_reasoning(&turns[at]));
            renderer.variables.insert("enable_thinking".into(), thinks.into());
        }
        if !tools.is_empty() {
            renderer.variables.insert("tools".into(), tools.into());
        }
        renderer.variables.extend(chat_template_kwargs);

        let mut transcripts: Vec<Transcript> = Vec::new();
        for &at in trained.iter().rev() {
            let (prompt, reply) = split_last_turn(&renderer, vocabulary, &turns[..=at])?;
            let span = prompt.len()..prompt.len() + reply.len();
            let text = prompt + &reply;
            match transcripts.iter_mut().find(|longer| longer.text.starts_with(&text)) {
                Some(longer) => longer.spans.push(span),
                None => transcripts.push(Transcript { text, spans: vec![span] }),
            }
        }
        transcripts.iter().rev().map(|transcript| transcript.tokens(vocabulary)).collect()
    }
}

impl Transcript {
    fn tokens(&self, vocabulary: &Vocabulary) -> Result<Vec<Token>, String> {
        let mut tokens = Vec::new();
        for (id, bytes) in vocabulary.encode_with_offsets(&self.text)? {
            // A token that holds both the prompt's last space and the reply's first word counts as the reply's.
            let is_in_reply = self.spans.iter().any(|span| bytes.end > span.start && bytes.start < span.end);
            tokens.push(Token::plain(id, is_in_reply && !tokens.is_empty()));
        }
        Ok(tokens)
    }
}

fn has_reasoning(turn: &Turn) -> bool {
    turn.content.contains(END_OF_THINKING) || !turn.reasoning_content.is_empty()
}

/// Returns the prompt that the last turn would be sampled from, and that turn as the template writes it.
fn split_last_turn(
    renderer: &Renderer,
    vocabulary: &Vocabulary,
    turns: &[Turn],
) -> Result<(String, String), String> {
    let (turn, earlier) = turns.split_last().ok_or("the conversation has no turn")?;
    let mut prompt = renderer.prompt(earlier)?;
    let whole = renderer.transcript(turns)?;
    let frame = renderer.transcript(&[earlier, &[Turn::new(TurnRole::Assistant, PLACEHOLDER)]].concat())?;
    let (opening, closing) =
        frame.rsplit_once(PLACEHOLDER).ok_or("the model's chat template leaves out the assistant's turn")?;

    let mut reply = match whole.strip_prefix(&prompt) {
        Some(reply) => reply.to_owned(),
        None => {
            let shared = whole.chars().zip(opening.chars()).take_while(|(a, b)| a == b);
            let mut head = &whole[..shared.map(|(c, _)| c.len_utf8()).sum::<usize>()];
            if prompt.trim_end().ends_with(THINK) && !has_reasoning(turn) {
                // A reply with no reasoning would leave the prompt's tag open.
                prompt = head.to_owned();
            } else if !prompt.ends_with(char::is_whitespace) {
                head = head.trim_end();
            }
            whole[head.len()..].to_owned()
        }
    };
    // Some templates are written for sampling alone: they drop a reply's reasoning, and open it in the prompt.
    if turn.content.contains(END_OF_THINKING) && !reply.contains(END_OF_THINKING) {
        let reasoning = turn.content.rsplit_once(END_OF_THINKING).unwrap_or_default().0;
        reply = format!("{reasoning}{END_OF_THINKING}{reply}");
    }
    if let Some(rest) = reply.strip_prefix(THINK).filter(|_| prompt.trim_end().ends_with(THINK)) {
        reply = rest.trim_start().to_owned();
    }

    let ends = vocabulary.special_tokens.iter().filter_map(|token| Some(closing.find(token)? + token.len()));
    let after_turn = &closing[ends.min().unwrap_or(closing.len())..];
    Ok((prompt, reply.strip_suffix(after_turn).unwrap_or(&reply).to_owned()))
}

/// Returns the special tokens that open and close turns, and the stop tokens.
fn framing_tokens(renderer: &Renderer, vocabulary: &Vocabulary) -> Result<Vec<String>, String> {
    let exchange = [TurnRole::User, TurnRole::Assistant, TurnRole::User].map(|role| Turn::new(role, "text"));
    let frame = renderer.prompt(&exchange)?;
    let is_framing = |token: &&String| {
        let is_stop = vocabulary.id(token).is_some_and(|id| vocabulary.is_stop(id));
        (is_stop || frame.contains(token.as_str())) && ![THINK, END_OF_THINKING].contains(&token.as_str())
    };
    Ok(vocabulary.special_tokens.iter().filter(is_framing).cloned().collect())
}

/// Returns the conversation with these special tokens marked as plain text wherever it holds them.
fn escaped(conversation: &Conversation, special_tokens: &[String]) -> Conversation {
    fn escape_json(json: &mut Value, special_tokens: &[String]) {
        match json {
            Value::String(text) => *text = Vocabulary::escape_only(text, special_tokens),
            Value::Array(items) => items.iter_mut().for_each(|item| escape_json(item, special_tokens)),
            Value::Object(fields) => fields.values_mut().for_each(|field| escape_json(field, special_tokens)),
            _ => {}
        }
    }
    let mut conversation = conversation.clone();
    conversation.tools.iter_mut().for_each(|tool| escape_json(tool, special_tokens));
    for turn in &mut conversation.messages {
        turn.content = Vocabulary::escape_only(&turn.content, special_tokens);
        turn.reasoning_content = Vocabulary::escape_only(&turn.reasoning_content, special_tokens);
        turn.tool_calls.iter_mut().for_each(|call| escape_json(call, special_tokens));
    }
    conversation
}
