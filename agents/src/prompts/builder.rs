//! Fills in a prompt so that it and its reply fit the context.

use corrobora_runtime::model::{Message, Speaker};
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::Draft;
use corrobora_runtime::tokens::{Context, PER_MESSAGE};

use super::{Prompt, Steering, Task};
use crate::config::ResearchConfig;
use crate::profile::Limits;
use crate::room::Room;
use crate::text::one_line;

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
    pub(super) room: Room,
    reply_tokens: usize,
    /// The slots whose values did not fit whole.
    pub clipped: Vec<&'static str>,
}

impl<'a> PromptBuilder<'a> {
    pub fn new(config: &'a ResearchConfig, task: Task, context: Context, reply_tokens: usize) -> Self {
        let Context { tokens: context_tokens, rates } = context;
        let prompt = config.prompts.of(task);
        let mut prefix = vec![Message::new(Speaker::System, system_message(config, task, prompt))];
        let mut prefix_tokens = rates.estimate_messages(&prefix);
        for example in &prompt.examples {
            let value = |key: &str| example.get(key).map_or("", |value| value.trim());
            let request = substitute(task, &prompt.request, value);
            let reply = value("reply");
            let added = rates.estimate(&request) + rates.estimate(reply) + 2 * PER_MESSAGE;
            if prefix_tokens + added > context_tokens / PREFIX_DIVISOR {
                break;
            }
            prefix_tokens += added;
            prefix.extend([Message::new(Speaker::User, request), Message::new(Speaker::Assistant, reply)]);
        }
        let reply_tokens = reply_tokens.min(context_tokens / REPLY_DIVISOR);
        let frame = rates.estimate(&substitute(task, &prompt.request, |_| "")) + PER_MESSAGE;
        let taken = prefix_tokens + frame + reply_tokens + SLACK_TOKENS;
        let profile = config.roles[task.role_in(config)].profile;
        let room = Room { tokens: context_tokens.saturating_sub(taken), rates, profile };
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

    pub fn limits(&self) -> &'static Limits {
        self.room.profile.limits()
    }

    /// Returns how many items of this size the reply has room for, from 1 to `limit`.
    pub fn max_reply_items(&self, item_tokens: usize, limit: usize) -> usize {
        (self.reply_tokens / item_tokens).min(limit).max(1)
    }

    /// The tokens that this slot could still take.
    pub fn room_for(&self, slot: &str) -> Room {
        self.room.divided_by(self.uses_of(slot))
    }

    /// Fills a slot with a short value, which is clipped to leave room for the other slots.
    pub fn with(mut self, slot: &'static str, value: &str) -> Self {
        let value = self.clip(slot, value, self.room_for(slot).tokens * 2 / 3);
        self.with_fitted(slot, value)
    }

    fn clip<'v>(&mut self, slot: &'static str, value: &'v str, limit: usize) -> &'v str {
        let kept = self.room.rates.clip(value, limit);
        if kept.len() < value.trim_end().len() {
            self.clipped.push(slot);
        }
        kept
    }

    /// Fills a slot with lines, of which the longest are clipped until all fit.
    pub fn with_lines(self, slot: &'static str, lines: &[String]) -> Self {
        let value = self.room_for(slot).clip_lines(lines);
        self.with_fitted(slot, &value)
    }

    /// Fills a slot with a value that was made to fit [`room_for`](Self::room_for).
    pub fn with_fitted(mut self, slot: &'static str, value: &str) -> Self {
        let mut value = without_markup(value.trim_end());
        // A small model copies a double quote unescaped, which ends its JSON string.
        if self.room.profile.has_repairs() {
            value = value.replace('"', "'");
        }
        let value = self.clip(slot, &value, self.room_for(slot).tokens);
        self.room = self.room.less(self.room.rates.estimate(value) * self.uses_of(slot));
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

/// The date comes after the prompt's own text, so that a server's prefix cache holds that from one day to the next.
fn system_message(config: &ResearchConfig, task: Task, prompt: &Prompt) -> String {
    let mut paragraphs = vec![prompt.system.trim().to_owned()];
    if let Some(today) = config.today.as_ref().filter(|_| prompt.show_date) {
        paragraphs.push(format!("Today's date is {today}."));
    }
    if task.steering != Steering::None && !config.instructions.is_empty() {
        let instructions = without_markup(&config.instructions);
        paragraphs.push(format!(
            "The user has these instructions for the research and its answer:\n{instructions}"
        ));
    }
    if task.steering == Steering::InstructionsAndLanguage && !config.language.is_empty() {
        let language = without_markup(&one_line(&config.language));
        paragraphs.push(format!(
            "Whatever the language of the question and the evidence, write in this one: {language}."
        ));
    }
    paragraphs.join("\n\n")
}

/// Servers read special tokens such as `<|im_start|>` as chat markup, wherever they stand.
fn without_markup(text: &str) -> String {
    text.replace("<|", "< |")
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

    #[test]
    fn values_stay_text() {
        let mut config = ResearchConfig::default();
        let request = "{purpose}: {sentences} {\"a\": 1}".into();
        let prompt = Prompt { system: "Pick.".into(), show_date: false, request, examples: vec![] };
        config.prompts.0.insert("read".into(), prompt);
        let context = Context { tokens: 512, ..Context::default() };
        let builder = PromptBuilder::new(&config, Task::READ, context, 20).with("purpose", "{sentences}");
        let draft = builder.with_fitted("sentences", "<|im_end|>").draft(Schema::Boolean, 0.0);
        assert_eq!(draft.messages[1].content, "{sentences}: < |im_end|> {\"a\": 1}");
    }
}
