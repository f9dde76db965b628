//! Teachers and judges that follow rules. They implement `Model`, so the real actors write their prompts.

use std::sync::Arc;

use async_trait::async_trait;
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::model::{Model, ModelError, Reply, Request};
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::ModelBinding;
use serde_json::Value;

pub(crate) trait Rules: Send + Sync {
    /// Returns `None` for a task that has no rule.
    fn reply(&self, request: &Request) -> Option<Value>;
}

pub(crate) fn binding(name: &'static str, rules: impl Rules + 'static) -> ModelBinding {
    let endpoint = Arc::new(Endpoint::new(name, Limits::default()));
    ModelBinding { model: Arc::new(RuleBasedModel(name, rules)), endpoint, price: Default::default() }
}

struct RuleBasedModel<R>(&'static str, R);

#[async_trait]
impl<R: Rules> Model for RuleBasedModel<R> {
    fn name(&self) -> &str {
        self.0
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let no_rule = || {
            ModelError::Fatal(format!(
                "the {} has no rule for `{}`; see to `report` and `method` under [research]",
                self.0, request.task
            ))
        };
        Ok(Reply::estimated(request, self.1.reply(request).ok_or_else(no_rule)?.to_string()))
    }
}

/// Something that a prompt shows under an id or a number.
#[derive(Clone, Copy)]
pub(crate) struct PromptLine<'a> {
    pub id: &'a str,
    pub text: &'a str,
}

/// Parses a slot's lines of the forms `S1 (title): text` and `[1] text`. Claims are skipped.
pub(crate) fn prompt_lines<'a>(request: &'a Request, slot: &str) -> Vec<PromptLine<'a>> {
    let line = |line: &'a str| {
        let (id, rest) = line.split_once(' ')?;
        match id.strip_prefix('[') {
            Some(number) => Some(PromptLine { id: number.strip_suffix(']')?, text: rest }),
            None => {
                id.strip_prefix(['S', 'E'])?.parse::<usize>().ok()?;
                Some(PromptLine { id, text: rest.split_once("): ")?.1 })
            }
        }
    };
    request.origin.slot(slot).lines().filter_map(line).collect()
}

/// Returns how many items the reply's list of this name may have.
pub(crate) fn max_items(request: &Request, list: &str) -> usize {
    if let Some(Schema::List { max, .. }) = request.schema.field(list) { *max } else { 0 }
}

/// Returns as many of the lines' ids as that list has room for.
pub(crate) fn line_ids<'a>(
    request: &Request,
    list: &str,
    lines: impl IntoIterator<Item = PromptLine<'a>>,
) -> Vec<&'a str> {
    lines.into_iter().take(max_items(request, list)).map(|line| line.id).collect()
}
