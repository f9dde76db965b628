//! Writes a schema as JSON Schema, within the limits of a server's constrained decoding.
//!
//! A bound that is left out becomes a description, so that the model still knows of it.

use serde_json::{Map, Value, json};

use super::Schema;

/// What a JSON Schema may hold. Replies are validated against the whole schema in any case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SchemaLimits {
    /// The largest bound on the length of a text. `None` allows no such bound.
    pub text_length: Option<usize>,
    /// The largest bound on the length of a list. `None` allows no such bound.
    pub list_length: Option<usize>,
    pub has_integer_ranges: bool,
    /// A choice with more options than this becomes text.
    pub options: usize,
}

impl SchemaLimits {
    pub const UNLIMITED: Self = Self {
        text_length: Some(usize::MAX),
        list_length: Some(usize::MAX),
        has_integer_ranges: true,
        options: usize::MAX,
    };

    pub fn without_bounds(self) -> Self {
        Self { text_length: None, list_length: None, has_integer_ranges: false, ..self }
    }
}

impl Schema {
    pub(crate) fn to_json_within(&self, limits: SchemaLimits) -> Value {
        match self {
            Self::Object(fields) => {
                let properties: Map<String, Value> =
                    fields.iter().map(|(name, field)| (name.clone(), field.to_json_within(limits))).collect();
                let required: Vec<&str> = fields.iter().map(|(name, _)| &**name).collect();
                let mut schema =
                    json!({"type": "object", "required": required, "additionalProperties": false});
                schema["properties"] = Value::Object(properties);
                schema
            }
            Self::List { item, min, max } => {
                let mut schema = json!({"type": "array"});
                schema["items"] = item.to_json_within(limits);
                if Some(*min) <= limits.list_length {
                    schema["minItems"] = json!(min);
                }
                if Some(*max) <= limits.list_length {
                    schema["maxItems"] = json!(max);
                } else {
                    schema["description"] = json!(format!("From {min} to {max} items."));
                }
                schema
            }
            Self::Text(max) | Self::Thought(max) if Some(*max) <= limits.text_length => {
                json!({"type": "string", "minLength": 1, "maxLength": max})
            }
            Self::Text(max) | Self::Thought(max) => {
                json!({"type": "string", "description": format!("From 1 to {max} characters.")})
            }
            Self::Integer { min, max } if limits.has_integer_ranges => {
                json!({"type": "integer", "minimum": min, "maximum": max})
            }
            Self::Integer { min, max } => {
                json!({"type": "integer", "description": format!("From {min} to {max}.")})
            }
            Self::Boolean => json!({"type": "boolean"}),
            Self::Choice(options) if options.len() <= limits.options => {
                json!({"type": "string", "enum": options})
            }
            Self::Choice(options) => {
                json!({"type": "string", "description": format!("One of those given, such as {}.", options[0])})
            }
            Self::AnyOf(options) => {
                let options = options.iter().map(|option| option.to_json_within(limits)).collect();
                Value::Object(Map::from_iter([("anyOf".to_owned(), Value::Array(options))]))
            }
        }
    }

    /// Returns the options of each choice, at any depth.
    pub(crate) fn choices(&self) -> Vec<&[String]> {
        match self {
            Self::Object(fields) => fields.iter().flat_map(|(_, field)| field.choices()).collect(),
            Self::List { item, .. } => item.choices(),
            Self::AnyOf(options) => options.iter().flat_map(Self::choices).collect(),
            Self::Choice(options) => vec![options],
            _ => Vec::new(),
        }
    }
}
