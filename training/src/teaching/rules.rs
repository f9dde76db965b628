//! Teachers and judges that follow rules. They sit where a model would, so the real actors write their prompts.

use std::sync::Arc;

use async_trait::async_trait;
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::model::{Model, ModelError, Reply, Request};
use corrobora_runtime::schema::Schema;
use corrobora_runtime::scope::ModelBinding;
use serde_json::Value;

pub(crate) trait Rules: Send + Sync {
    /// `None` for a task that it has no rule for.
    fn reply(&self, request: &Request) -> Option<Value>;
}

pub(crate) fn binding(name: &'static str, rules: impl Rules + 'static) -> ModelBinding {
    let endpoint = Arc::new(Endpoint::new(name, Limits::default()));
    ModelBinding { model: Arc::new(RuleBased(name, rules)), endpoint, price: Default::default() }
}

struct RuleBased<R>(&'static str, R);

#[async_trait]
impl<R: Rules> Model for RuleBased<R> {
    fn name(&self) -> &str {
        self.0
    }

    async fn complete(&self, request: &Request) -> Result<Reply, ModelError> {
        let lacking = || {
            ModelError::Fatal(format!(
                "the {} has no rule for `{}`; see to `report` and `method` under [research]",
                self.0, request.task
            ))
        };
        Ok(Reply::estimated(request, self.1.reply(request).ok_or_else(lacking)?.to_string()))
    }
}

/// Something that a prompt shows under an id or a number.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub id: &'a str,
    pub text: &'a str,
}

/// The lines of a slot such as `S1 (title): text` and `[1] text`, but for the claims.
pub(crate) fn lines<'a>(request: &'a Request, slot: &str) -> Vec<Line<'a>> {
    let line = |line: &'a str| {
        let (id, rest) = line.split_once(' ')?;
        match id.strip_prefix('[') {
            Some(number) => Some(Line { id: number.strip_suffix(']')?, text: rest }),
            None => {
                id.strip_prefix(['S', 'E'])?.parse::<usize>().ok()?;
                Some(Line { id, text: rest.split_once("): ")?.1 })
            }
        }
    };
    request.origin.slot(slot).lines().filter_map(line).collect()
}

/// How many items the reply's list of this name may have.
pub(crate) fn room(request: &Request, list: &str) -> usize {
    if let Some(Schema::List { max, .. }) = request.schema.field(list) { *max } else { 0 }
}

/// As many of the lines' ids as that list has room for.
pub(crate) fn ids<'a>(
    request: &Request,
    list: &str,
    lines: impl IntoIterator<Item = Line<'a>>,
) -> Vec<&'a str> {
    lines.into_iter().take(room(request, list)).map(|line| line.id).collect()
}
