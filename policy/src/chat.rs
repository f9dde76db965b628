//! Messages to tokens, through the model's own chat template.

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
pub use sft::Markup;

pub(crate) struct ChatTemplate {
    template: jinja::Template,
    /// What every rendering is given besides the messages.
    variables: Map<String, Value>,
    capabilities: Capabilities,
}

pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    /// How many of them come before the last message's text, and so recur in other prompts.
    pub shared: usize,
}

/// The template, with the variables of one conversation.
struct Renderer<'a> {
    template: &'a jinja::Template,
    variables: Map<String, Value>,
    date: NaiveDate,
}

pub(crate) fn common_length(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

impl ChatTemplate {
    pub fn load(files: &TokenizerFiles, thinks: bool) -> Result<Self, LoadError> {
        let folder = files.adapter.as_ref().unwrap_or(&files.model);
        let template = jinja::Template::compile(&files.chat_template()?)
            .map_err(|error| unusable(folder, format_args!("its chat template: {error}")))?;
        let defaults = [
            ("bos_token", json!("")),
            ("eos_token", json!("")),
            ("enable_thinking", json!(thinks)),
            ("tools", json!(null)),
        ];
        let mut variables = Map::from_iter(defaults.map(|(name, value)| (name.to_owned(), value)));
        variables.extend(files.named_tokens()?);
        let renderer =
            Renderer { template: &template, variables: variables.clone(), date: NaiveDate::default() };
        Ok(Self { capabilities: Capabilities::probe(renderer), template, variables })
    }

    /// `date` is what the template is told of today.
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
            turn.content = vocabulary.as_data(&turn.content);
        }
        let tokens = encode(conversation.clone())?;
        conversation.messages.last_mut().ok_or("the prompt has no message")?.content.clear();
        let shared = common_length(&tokens, &encode(conversation)?);
        // The last token is always run, since its logits start the reply.
        Ok(Prompt { shared: shared.min(tokens.len().checked_sub(1).ok_or("the prompt is empty")?), tokens })
    }

    fn renderer(&self, date: NaiveDate) -> Renderer<'_> {
        Renderer { template: &self.template, variables: self.variables.clone(), date }
    }
}

impl Renderer<'_> {
    /// These turns, and the opening of the assistant's next one.
    fn prompt(&self, turns: &[Turn]) -> Result<String, String> {
        self.render(turns, true)
    }

    fn transcript(&self, turns: &[Turn]) -> Result<String, String> {
        self.render(turns, false)
    }

    fn render(&self, turns: &[Turn], opens_reply: bool) -> Result<String, String> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), json!(turns));
        variables.insert("add_generation_prompt".into(), opens_reply.into());
        let rendered = self.template.render(&variables, self.date);
        rendered.map_err(|error| format!("the model's chat template failed: {error}"))
    }
}

#[cfg(test)]
mod tests;
