//! Checks that a model gives usable JSON, with one tiny request.

use crate::endpoint::Endpoint;
use crate::model::{Message, Model, Reply, Request, Speaker};
use crate::schema::Schema;
use crate::{Failure, reply};

/// A served model that thinks gets more room after each cut-off, and has the most on its third try.
const MAX_ATTEMPTS: usize = 3;

/// Returns the usable reply. The inner error says what was wrong with the last one.
pub async fn check_model(endpoint: &Endpoint, model: &dyn Model) -> Result<Result<Reply, String>, Failure> {
    let mut request = Request {
        task: "check",
        messages: vec![Message::new(Speaker::User, "Reply in JSON, as {\"ready\": true}.")],
        schema: Schema::object([("ready", Schema::Boolean)]),
        max_tokens: 32,
        context_tokens: 4096,
        temperature: 0.0,
        seed: 0,
        origin: Default::default(),
    };
    let mut attempt = 1;
    loop {
        let reply = endpoint.complete(model, &request, |_, _| {}).await?;
        match reply::parse(&reply, &request.schema) {
            Ok(_) => return Ok(Ok(reply)),
            Err(_) if reply.cut_off && attempt < MAX_ATTEMPTS => request.max_tokens *= 3,
            Err(problem) => return Ok(Err(problem)),
        }
        attempt += 1;
    }
}
