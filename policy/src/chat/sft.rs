//! A conversation as token sequences with a loss mask.
//!
//! The template writes the replies too, and the text is tokenized whole, as `transformers` does it. The loss is on what
//! follows each learned turn's generation prompt, up to and including the token that ends the turn.

use std::ops::Range;

use chrono::NaiveDate;
use corrobora_runtime::conversation::{Conversation, Turn, TurnRole};
use serde_json::Value;

use super::{ChatTemplate, Renderer};
use crate::Token;
use crate::vocabulary::Vocabulary;

const THINK: &str = "<think>";
const END_OF_THINKING: &str = "</think>";
/// Stands for a reply, to find what the template writes around one.
const PLACEHOLDER: &str = "Qz7replyX";

/// What becomes of tags such as `<think>` and `<tool_call>` in a conversation, if the model has tokens for them.
/// The tokens that frame a turn are always spelled out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Markup {
    /// They are spelled out, as in a run, whose prompts quote sources.
    Text,
    Tokens,
}

struct Transcript {
    text: String,
    /// The learned replies.
    spans: Vec<Range<usize>>,
}

impl ChatTemplate {
    /// There is one sequence, unless the template writes a reply differently once other turns follow it. Such a reply
    /// is learned in a sequence of its own, which ends with it.
    pub fn training_sequences(
        &self,
        vocabulary: &Vocabulary,
        conversation: &Conversation,
        markup: Markup,
        date: NaiveDate,
    ) -> Result<Vec<Vec<Token>>, String> {
        let mut renderer = self.renderer(date);
        let controls = match markup {
            Markup::Text => vocabulary.controls().to_vec(),
            Markup::Tokens => framing_tokens(&renderer, vocabulary)?,
        };
        let conversation = self.capabilities.adapt(escaped(conversation, &controls));
        let learned =
            Vec::from_iter((0..conversation.messages.len()).filter(|&at| conversation.is_learned(at)));
        let Conversation { messages: turns, tools, chat_template_kwargs } = conversation;
        if markup == Markup::Tokens {
            renderer
                .variables
                .insert("enable_thinking".into(), learned.iter().any(|&at| has_reasoning(&turns[at])).into());
        }
        if !tools.is_empty() {
            renderer.variables.insert("tools".into(), tools.into());
        }
        renderer.variables.extend(chat_template_kwargs);

        let mut transcripts: Vec<Transcript> = Vec::new();
        for &at in learned.iter().rev() {
            let (prompt, reply) = last_turn(&renderer, vocabulary, &turns[..=at])?;
            let span = prompt.len()..prompt.len() + reply.len();
            let text = prompt + &reply;
            match transcripts.iter_mut().find(|longer| longer.text.starts_with(&text)) {
                Some(longer) => longer.spans.push(span),
                None => transcripts.push(Transcript { text, spans: vec![span] }),
            }
        }
        transcripts.iter().rev().map(|transcript| transcript.tokens(vocabulary)).collect()
    }

    /// Whether some of the conversation's tool use is written as text, since the template has no place for it.
    pub fn lacks_tool_use_of(&self, conversation: &Conversation) -> bool {
        self.capabilities.lack_tool_use_of(conversation)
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

/// The prompt that the last of the turns would be sampled from, and that turn as the template writes it.
fn last_turn(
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

    let ends = vocabulary.controls().iter().filter_map(|token| Some(closing.find(token)? + token.len()));
    let after_turn = &closing[ends.min().unwrap_or(closing.len())..];
    Ok((prompt, reply.strip_suffix(after_turn).unwrap_or(&reply).to_owned()))
}

/// The control tokens that open and close turns, and those that end a text.
fn framing_tokens(renderer: &Renderer, vocabulary: &Vocabulary) -> Result<Vec<String>, String> {
    let exchange = [TurnRole::User, TurnRole::Assistant, TurnRole::User].map(|role| Turn::new(role, "text"));
    let frame = renderer.prompt(&exchange)?;
    let is_framing = |token: &&String| {
        let is_stop = vocabulary.id(token).is_some_and(|id| vocabulary.is_stop(id));
        (is_stop || frame.contains(token.as_str())) && ![THINK, END_OF_THINKING].contains(&token.as_str())
    };
    Ok(vocabulary.controls().iter().filter(is_framing).cloned().collect())
}

/// With these control tokens marked as text wherever it holds them.
fn escaped(conversation: &Conversation, controls: &[String]) -> Conversation {
    fn escape_json(json: &mut Value, controls: &[String]) {
        match json {
            Value::String(text) => *text = Vocabulary::spelled_out(text, controls),
            Value::Array(items) => items.iter_mut().for_each(|item| escape_json(item, controls)),
            Value::Object(fields) => fields.values_mut().for_each(|field| escape_json(field, controls)),
            _ => {}
        }
    }
    let mut conversation = conversation.clone();
    conversation.tools.iter_mut().for_each(|tool| escape_json(tool, controls));
    for turn in &mut conversation.messages {
        turn.content = Vocabulary::spelled_out(&turn.content, controls);
        turn.reasoning_content = Vocabulary::spelled_out(&turn.reasoning_content, controls);
        turn.tool_calls.iter_mut().for_each(|call| escape_json(call, controls));
    }
    conversation
}
