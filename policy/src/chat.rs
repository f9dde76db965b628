//! Turns messages into tokens, through the model's own chat template.

mod capabilities;
mod jinja;
mod sft;

use chrono::NaiveDate;
use corrobora_runtime::conversation::{Conversation, Turn};
use corrobora_runtime::model::Message;
use serde_json::{Map, Value, json};

use crate::LoadError;
use crate::folder::unusable;
use crate::tokenizer_files::TokenizerFiles;
use crate::vocabulary::Vocabulary;
use capabilities::Capabilities;
pub use sft::SpecialTokens;

pub(crate) struct ChatTemplate {
    template: jinja::Template,
    /// The variables that every rendering gets besides the messages.
    variables: Map<String, Value>,
    pub capabilities: Capabilities,
}

pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    /// How many tokens come before the last message's text, and so recur in the role's other prompts.
    pub role_prefix_len: usize,
}

/// The template, with the variables of one conversation.
struct Renderer<'a> {
    template: &'a jinja::Template,
    variables: Map<String, Value>,
    date: NaiveDate,
}

pub(crate) fn common_prefix_len(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

impl ChatTemplate {
    pub fn load(files: &TokenizerFiles, enable_thinking: bool) -> Result<Self, LoadError> {
        let folder = files.adapter.as_ref().unwrap_or(&files.model);
        let template = jinja::Template::compile(&files.chat_template()?)
            .map_err(|error| unusable(folder, format_args!("its chat template: {error}")))?;
        let defaults =
            json!({"bos_token": "", "eos_token": "", "enable_thinking": enable_thinking, "tools": null});
        let mut variables = defaults.as_object().cloned().unwrap_or_default();
        variables.extend(files.named_tokens()?);
        let renderer =
            Renderer { template: &template, variables: variables.clone(), date: NaiveDate::default() };
        Ok(Self { capabilities: Capabilities::probe(renderer), template, variables })
    }

    /// `date` is given to the template as today's date.
    pub fn prompt(
        &self,
        vocabulary: &Vocabulary,
        messages: &[Message],
        date: NaiveDate,
    ) -> Result<Prompt, String> {
        let renderer = self.renderer(date);
        let encode = |conversation: Conversation| {
            vocabulary.encode(&renderer.prompt(&self.capabilities.adapt(conversation).messages)?)
        };
        let mut conversation = Conversation::of(messages);
        for turn in &mut conversation.messages {
            turn.content = vocabulary.escape(&turn.content);
        }
        let tokens = encode(conversation.clone())?;
        conversation.messages.last_mut().ok_or("the prompt has no message")?.content.clear();
        let shared = common_prefix_len(&tokens, &encode(conversation)?);
        // The last token is always run, since its logits start the reply.
        let last = tokens.len().checked_sub(1).ok_or("the prompt is empty")?;
        Ok(Prompt { role_prefix_len: shared.min(last), tokens })
    }

    fn renderer(&self, date: NaiveDate) -> Renderer<'_> {
        Renderer { template: &self.template, variables: self.variables.clone(), date }
    }
}

impl Renderer<'_> {
    /// Renders the turns, followed by the generation prompt that opens the assistant's next one.
    fn prompt(&self, turns: &[Turn]) -> Result<String, String> {
        self.render(turns, true)
    }

    fn transcript(&self, turns: &[Turn]) -> Result<String, String> {
        self.render(turns, false)
    }

    fn render(&self, turns: &[Turn], add_generation_prompt: bool) -> Result<String, String> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), json!(turns));
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        let rendered = self.template.render(&variables, self.date);
        rendered.map_err(|error| format!("the model's chat template failed: {error}"))
    }
}

#[cfg(test)]
mod tests;
