//! Fills in a prompt so that it and its reply fit the context.

use corrobora_runtime::model::{Message, Speaker};
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Draft;
use corrobora_runtime::tokens;

use super::{Prompts, Task};
use crate::text::clip_lines;

/// This margin is kept because token estimates are additive except at the edges of slots.
const SLACK_TOKENS: usize = 12;
/// The system message and the few-shot examples take at most the context divided by this.
const PREFIX_DIVISOR: usize = 3;
/// The reply takes at most the context divided by this.
const REPLY_DIVISOR: usize = 4;

pub(crate) struct PromptBuilder<'a> {
    task: Task,
    request: &'a str,
    prefix: Vec<Message>,
    values: Vec<(&'static str, String)>,
    /// The tokens that all the slots together could still take.
    pub(super) room: usize,
    reply_tokens: usize,
    /// The slots whose values did not fit whole.
    pub clipped: Vec<&'static str>,
}

impl<'a> PromptBuilder<'a> {
    pub fn new(prompts: &'a Prompts, task: Task, context_tokens: usize, reply_tokens: usize) -> Self {
        let prompt = prompts.of(task);
        let mut prefix = vec![Message::new(Speaker::System, prompt.system.trim())];
        let mut prefix_tokens = tokens::estimate_messages(&prefix);
        for example in &prompt.examples {
            let value = |key: &str| example.get(key).map_or("", |value| value.trim());
            let request = substitute(task, &prompt.request, value);
            let reply = value("reply");
            let added = tokens::estimate(&request) + tokens::estimate(reply) + 2 * tokens::PER_MESSAGE;
            if prefix_tokens + added > context_tokens / PREFIX_DIVISOR {
                break;
            }
            prefix_tokens += added;
            prefix.extend([Message::new(Speaker::User, request), Message::new(Speaker::Assistant, reply)]);
        }
        let reply_tokens = reply_tokens.min(context_tokens / REPLY_DIVISOR);
        let frame = tokens::estimate(&substitute(task, &prompt.request, |_| "")) + tokens::PER_MESSAGE;
        let taken = prefix_tokens + frame + reply_tokens + SLACK_TOKENS;
        let room = context_tokens.saturating_sub(taken);
        Self {
            task,
            request: &prompt.request,
            prefix,
            values: Vec::new(),
            room,
            reply_tokens,
            clipped: Vec::new(),
        }
    }

    /// Returns how many items of this size the reply has room for, from 1 to `limit`.
    pub fn max_reply_items(&self, item_tokens: usize, limit: usize) -> usize {
        (self.reply_tokens / item_tokens).min(limit).max(1)
    }

    /// The tokens that this slot could still take.
    pub fn room_for(&self, slot: &str) -> usize {
        self.room / self.uses_of(slot)
    }

    /// Fills a slot with a short value, which is clipped to leave room for the other slots.
    pub fn with(mut self, slot: &'static str, value: &str) -> Self {
        let value = self.clip(slot, value, self.room_for(slot) * 2 / 3);
        self.with_fitted(slot, value)
    }

    fn clip<'v>(&mut self, slot: &'static str, value: &'v str, limit: usize) -> &'v str {
        let kept = tokens::clip(value, limit);
        if kept.len() < value.trim_end().len() {
            self.clipped.push(slot);
        }
        kept
    }

    /// Fills a slot with lines, of which the longest are clipped until all fit.
    pub fn with_lines(self, slot: &'static str, lines: &[String]) -> Self {
        let value = clip_lines(lines, self.room_for(slot));
        self.with_fitted(slot, &value)
    }

    /// Fills a slot with a value that was made to fit [`room_for`](Self::room_for).
    pub fn with_fitted(mut self, slot: &'static str, value: &str) -> Self {
        // Servers read special tokens such as `<|im_start|>` as chat markup, wherever they stand.
        let value = value.trim_end().replace("<|", "< |");
        // A small model copies a double quote unescaped, which ends its JSON string.
        let value = value.replace('"', "'");
        let value = self.clip(slot, &value, self.room_for(slot));
        self.room -= tokens::estimate(value) * self.uses_of(slot);
        self.values.push((slot, value.to_owned()));
        self
    }

    pub fn draft(mut self, schema: Schema, temperature: f32) -> Draft {
        let value = |wanted: &str| {
            self.values.iter().find(|(slot, _)| *slot == wanted).map_or("", |(_, value)| value.as_str())
        };
        self.prefix.push(Message::new(Speaker::User, substitute(self.task, self.request, value)));
        Draft {
            task: self.task.name,
            messages: self.prefix,
            schema,
            max_tokens: self.reply_tokens,
            temperature,
            slots: self.values,
        }
    }

    fn uses_of(&self, slot: &str) -> usize {
        self.request.matches(&format!("{{{slot}}}")).count().max(1)
    }
}

/// Fills the slots in one pass, so that a value which looks like a slot stays text.
fn substitute<'v>(task: Task, template: &str, value: impl Fn(&str) -> &'v str) -> String {
    let mut pieces = template.trim().split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').filter(|(slot, _)| task.slots.contains(slot)) {
            Some((slot, rest)) => filled.extend([value(slot), rest]),
            None => filled.extend(["{", piece]),
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prompts::Prompt;

    #[test]
    fn values_stay_text() {
        let mut prompts = Prompts(Default::default());
        let request = "{purpose}: {sentences} {\"a\": 1}".into();
        prompts.0.insert("read".into(), Prompt { system: "Pick.".into(), request, examples: vec![] });
        let builder = PromptBuilder::new(&prompts, Task::READ, 512, 20).with("purpose", "{sentences}");
        let draft = builder.with_fitted("sentences", "<|im_end|>").draft(Schema::Boolean, 0.0);
        assert_eq!(draft.messages[1].content, "{sentences}: < |im_end|> {\"a\": 1}");
    }
}
