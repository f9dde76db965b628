//! Messages to tokens, through the model's own chat template.

use std::path::Path;

use corrobora_runtime::model::Message;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Value, json};

use crate::LoadError;
use crate::folder::{read_optional_json, unusable};
use crate::vocabulary::{Vocabulary, special_token};

pub(crate) struct ChatTemplate {
    environment: Environment<'static>,
    /// What every rendering is given besides the messages.
    variables: Value,
}

pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    /// How many of them come before the last message's text, and so recur in other prompts.
    pub shared: usize,
}

pub(crate) fn common_length(first: &[u32], second: &[u32]) -> usize {
    first.iter().zip(second).take_while(|(a, b)| a == b).count()
}

impl ChatTemplate {
    pub fn load(folder: &Path, thinks: bool) -> Result<Self, LoadError> {
        let settings = read_optional_json(&folder.join("tokenizer_config.json"))?;
        let source = std::fs::read_to_string(folder.join("chat_template.jinja")).ok().or_else(|| {
            let listed = settings["chat_template"]
                .as_array()
                .into_iter()
                .flatten()
                .find(|entry| entry["name"] == "default");
            listed.map_or(&settings["chat_template"], |entry| &entry["template"]).as_str().map(str::to_owned)
        });
        let source = source
            .ok_or_else(|| unusable(folder, "it has no chat template; choose an instruction-tuned model"))?;
        let environment = environment(source)
            .map_err(|error| unusable(folder, format_args!("its chat template: {error}")))?;
        let token = |name: &str| special_token(&settings[name]).unwrap_or_default();
        let variables = json!({
            "bos_token": token("bos_token"),
            "eos_token": token("eos_token"),
            "add_generation_prompt": true,
            "enable_thinking": thinks,
            "tools": null,
        });
        Ok(Self { environment, variables })
    }

    pub fn prompt(&self, vocabulary: &Vocabulary, messages: &[Message]) -> Result<Prompt, String> {
        let as_data = |message: &Message| Message::new(message.role, vocabulary.as_data(&message.content));
        let mut messages: Vec<Message> = messages.iter().map(as_data).collect();
        let tokens = vocabulary.encode(&self.render(&messages)?)?;
        messages.last_mut().ok_or("the prompt has no message")?.content.clear();
        let frame = vocabulary.encode(&self.render(&messages)?)?;
        let shared = common_length(&tokens, &frame);
        // The last token is always run, since its logits start the reply.
        Ok(Prompt { shared: shared.min(tokens.len().checked_sub(1).ok_or("the prompt is empty")?), tokens })
    }

    fn render(&self, messages: &[Message]) -> Result<String, String> {
        let mut variables = self.variables.clone();
        variables["messages"] = json!(messages);
        let rendered =
            self.environment.get_template("chat").and_then(|template| template.render(Serde(&variables)));
        rendered.map_err(|error| format!("the model's chat template failed: {error}"))
    }
}

/// As `transformers` sets up Jinja. `strftime_now` is left undefined: templates then use a fixed
/// date, and a seeded run gives the same reply tomorrow.
fn environment(source: String) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| {
        Err::<String, _>(Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}
