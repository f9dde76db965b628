//! Takes the written thought out of a request, for a model that thinks before it replies.
//!
//! Such a model would reason twice, and Anthropic's may refuse a request to write out their reasoning.

use serde_json::Value;

use crate::model::{Request, Speaker};
use crate::reply;
use crate::schema::Schema;

/// Returns `None` if the request asks for no thought.
pub(super) fn without_thought(request: &Request) -> Option<Request> {
    let Schema::Object(fields) = &request.schema else { return None };
    let position = fields.iter().position(|(_, field)| matches!(field, Schema::Thought(_)))?;
    let mut fields = fields.clone();
    let (name, _) = fields.remove(position);

    let mut request = Request { schema: Schema::Object(fields), ..request.clone() };
    for message in &mut request.messages {
        match message.role {
            // Instructions list the reply's fields, as in `Reply as {"thought", "grade"}`.
            Speaker::System => message.content = message.content.replace(&format!("{{\"{name}\", "), "{"),
            Speaker::Assistant => {
                if let Ok(Value::Object(mut example)) = serde_json::from_str(&message.content)
                    && example.shift_remove(&name).is_some()
                {
                    message.content = reply::write(&example.into());
                }
            }
            Speaker::User => {}
        }
    }
    Some(request)
}
