//! Fills in a prompt so that it and its reply fit the context.

use corrobora_runtime::model::{Message, Speaker};
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Draft;
use corrobora_runtime::tokens;

use super::{Prompt, Task};

/// Estimates are additive, except at the edges of slots.
const SLACK_TOKENS: usize = 12;

pub(crate) struct PromptBuilder<'a> {
    task: Task,
    request: &'a str,
    prefix: Vec<Message>,
    values: Vec<(&'static str, String)>,
    room: usize,
    reply_tokens: usize,
    clipped: Vec<&'static str>,
}

impl<'a> PromptBuilder<'a> {
    pub(super) fn new(task: Task, prompt: &'a Prompt, context_tokens: usize, reply_tokens: usize) -> Self {
        let mut prefix = vec![Message::new(Speaker::System, prompt.system.trim())];
        let mut prefix_tokens = tokens::estimate_messages(&prefix);
        for example in &prompt.examples {
            let value = |key: &str| example.get(key).map_or("", |value| value.trim());
            let (request, reply) = (substitute(task, &prompt.request, value), value("reply"));
            let added = tokens::estimate(&request) + tokens::estimate(reply) + 2 * tokens::PER_MESSAGE;
            if prefix_tokens + added > context_tokens / 3 {
                break;
            }
            prefix_tokens += added;
            prefix.extend([Message::new(Speaker::User, request), Message::new(Speaker::Assistant, reply)]);
        }
        let reply_tokens = reply_tokens.min(context_tokens / 4);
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

    /// How many items of this size the reply has room for, from 1 to `most`.
    pub fn reply_holds(&self, item_tokens: usize, most: usize) -> usize {
        (self.reply_tokens / item_tokens).min(most).max(1)
    }

    /// The tokens that all the slots together could still take.
    pub fn room(&self) -> usize {
        self.room
    }

    /// The tokens that this slot could still take.
    pub fn room_for(&self, slot: &str) -> usize {
        self.room / self.uses_of(slot)
    }

    /// For a short value. It is clipped to leave room for the rest.
    pub fn with(mut self, slot: &'static str, value: &str) -> Self {
        let value = self.clip(slot, value, self.room_for(slot) * 2 / 3);
        self.with_all(slot, value)
    }

    fn clip<'v>(&mut self, slot: &'static str, value: &'v str, limit: usize) -> &'v str {
        let kept = tokens::clip(value, limit);
        if kept.len() < value.trim_end().len() {
            self.clipped.push(slot);
        }
        kept
    }

    /// The slots whose values did not fit whole.
    pub fn clipped(&self) -> &[&'static str] {
        &self.clipped
    }

    /// For a value that was made to fit [`room_for`](Self::room_for).
    pub fn with_all(mut self, slot: &'static str, value: &str) -> Self {
        // Servers read `<|im_start|>` and its kin as the frame of a conversation, wherever they stand.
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

/// In one pass, so that a value which looks like a slot stays text.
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

/// Takes `line`'s tokens out of `room` if it has them, with one for the line break.
pub(crate) fn fitting(room: &mut usize, line: &str) -> bool {
    room.checked_sub(tokens::estimate(line) + 1).map(|left| *room = left).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text() {
        let prompt = Prompt {
            system: "Pick.".into(),
            request: "{purpose}: {sentences} {\"a\": 1}".into(),
            examples: vec![],
        };
        let builder = PromptBuilder::new(Task::READ, &prompt, 512, 20).with("purpose", "{sentences}");
        let draft = builder.with_all("sentences", "<|im_end|>").draft(Schema::Boolean, 0.0);
        assert_eq!(draft.messages[1].content, "{sentences}: < |im_end|> {\"a\": 1}");
    }
}
