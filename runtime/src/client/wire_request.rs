//! Adapts a request to one server. The journal keeps the request as its role wrote it.

use serde_json::Value;

use super::capabilities::ServerCapabilities;
use super::discovery::Vendor;
use super::wire_schema::{self, SchemaDialect, SchemaSupport};
use super::{Api, ServerConfig, anthropic, openai, thought, user_fields};
use crate::model::{Request, Speaker};

pub(super) struct WireRequest {
    /// Its `max_tokens` includes the room for reasoning.
    pub request: Request,
    pub schema: Value,
    pub schema_support: SchemaSupport,
}

impl WireRequest {
    pub fn new(
        original: &Request,
        config: &ServerConfig,
        vendor: Vendor,
        capabilities: &ServerCapabilities,
    ) -> Self {
        // Claude may refuse to write a thought before it has ever been seen to think.
        let is_claude = config.api == Api::Anthropic || config.model.to_lowercase().contains("claude");
        let thinks = is_claude || capabilities.thinks;
        let stripped = if thinks { thought::without_thought(original) } else { None };
        let mut request = stripped.unwrap_or_else(|| original.clone());
        request.max_tokens = capabilities.reply_tokens(original);

        let dialect = match vendor {
            _ if is_claude => SchemaDialect::Anthropic,
            // Many of OpenRouter's providers run one of the other two.
            Vendor::Vllm | Vendor::Sglang | Vendor::OpenRouter => SchemaDialect::WithoutTextBounds,
            _ => SchemaDialect::Common,
        };
        let schema_support = capabilities.schema_support(original);
        let schema = wire_schema::render(&request.schema, dialect, schema_support);
        if !schema_support.is_enforced()
            && let Some(last) = request.messages.last_mut().filter(|last| last.role == Speaker::User)
        {
            last.content += &format!("\n\nReply with JSON of this schema: {schema}");
        }
        Self { request, schema, schema_support }
    }

    pub fn body(&self, config: &ServerConfig, vendor: Vendor, capabilities: &ServerCapabilities) -> Value {
        let mut body = match config.api {
            Api::OpenAi => openai::request_body(&config.model, self, vendor, capabilities),
            Api::Anthropic => anthropic::request_body(&config.model, self),
        };
        if let Some(fields) = body.as_object_mut() {
            let is_dropped = |name: &str| match name {
                "max_tokens" => false,
                "stream_options" => capabilities.rejects(name) || capabilities.rejects("stream"),
                _ => capabilities.rejects(name),
            };
            fields.retain(|name, _| !is_dropped(name));
        }
        user_fields::add_to(&mut body, config, vendor);
        body
    }
}
