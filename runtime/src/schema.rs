//! The subset of JSON Schema that every model server accepts.

mod conform;
mod render;

use serde::{Serialize, Serializer};
use serde_json::Value;

pub use conform::Conformed;
pub(crate) use render::SchemaLimits;

#[derive(Clone, Debug, PartialEq)]
pub enum Schema {
    /// Every field is required, and they are generated in this order.
    Object(Vec<(String, Schema)>),
    List {
        item: Box<Schema>,
        min: usize,
        max: usize,
    },
    /// Text that is not blank, of at most this many characters.
    Text(usize),
    /// A thought is requested as text, but a reply without it is still valid.
    Thought(usize),
    Integer {
        min: i64,
        max: i64,
    },
    Boolean,
    Choice(Vec<String>),
    AnyOf(Vec<Schema>),
}

impl Schema {
    pub fn object(fields: impl IntoIterator<Item = (&'static str, Schema)>) -> Self {
        Self::Object(fields.into_iter().map(|(name, field)| (name.to_owned(), field)).collect())
    }

    pub fn list(item: Schema, min: usize, max: usize) -> Self {
        Self::List { item: Box::new(item), min, max }
    }

    pub fn choice<T: ToString>(options: impl IntoIterator<Item = T>) -> Self {
        Self::Choice(options.into_iter().map(|option| option.to_string()).collect())
    }

    pub fn any_of(mut options: Vec<Schema>) -> Self {
        if options.len() == 1 { options.remove(0) } else { Self::AnyOf(options) }
    }

    pub fn to_json(&self) -> Value {
        self.to_json_within(SchemaLimits::UNLIMITED)
    }

    /// Reads the output of [`to_json`](Self::to_json), in which a thought looks like any other text.
    pub fn from_json(json: &Value) -> Option<Self> {
        let size = |key: &str| json[key].as_u64().map(|size| size as usize);
        if let Some(options) = json["anyOf"].as_array() {
            return options.iter().map(Self::from_json).collect::<Option<_>>().map(Self::AnyOf);
        }
        Some(match (json["type"].as_str()?, json["enum"].as_array()) {
            (_, Some(options)) => Self::choice(options.iter().filter_map(Value::as_str)),
            ("object", _) => {
                let field = |(name, field): (&String, &Value)| Some((name.clone(), Self::from_json(field)?));
                Self::Object(json["properties"].as_object()?.iter().map(field).collect::<Option<_>>()?)
            }
            ("array", _) => {
                Self::list(Self::from_json(&json["items"])?, size("minItems")?, size("maxItems")?)
            }
            ("string", _) => Self::Text(size("maxLength")?),
            ("integer", _) => {
                Self::Integer { min: json["minimum"].as_i64()?, max: json["maximum"].as_i64()? }
            }
            ("boolean", _) => Self::Boolean,
            _ => return None,
        })
    }

    /// Whether constrained decoding could have produced this value. [`conform`](Self::conform) is more lenient.
    pub fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Object(fields), Value::Object(actual)) => {
                fields.len() == actual.len() && fields.iter().all(|(name, field)| field.admits(&value[name]))
            }
            (Self::List { item, min, max }, Value::Array(items)) => {
                (*min..=*max).contains(&items.len()) && items.iter().all(|actual| item.admits(actual))
            }
            (Self::Text(max) | Self::Thought(max), Value::String(text)) => {
                (1..=*max).contains(&text.chars().count())
            }
            (Self::Integer { min, max }, _) => {
                value.as_i64().is_some_and(|number| (*min..=*max).contains(&number))
            }
            (Self::Boolean, _) => value.is_boolean(),
            (Self::Choice(options), Value::String(text)) => options.contains(text),
            (Self::AnyOf(options), _) => options.iter().any(|option| option.admits(value)),
            _ => false,
        }
    }

    /// Returns the schema of the first field with this name, at any depth.
    pub fn field(&self, wanted: &str) -> Option<&Self> {
        match self {
            Self::Object(fields) => fields
                .iter()
                .find_map(|(name, field)| if name == wanted { Some(field) } else { field.field(wanted) }),
            Self::List { item, .. } => item.field(wanted),
            Self::AnyOf(options) => options.iter().find_map(|option| option.field(wanted)),
            _ => None,
        }
    }
}

impl Serialize for Schema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_are_closed_and_require_every_field_as_strict_servers_demand() {
        let schema = Schema::object([("ids", Schema::list(Schema::choice(["E1"]), 0, 2))]);
        assert_eq!(
            schema.to_json(),
            json!({"type": "object", "required": ["ids"], "additionalProperties": false, "properties": {
                "ids": {"type": "array", "items": {"type": "string", "enum": ["E1"]}, "minItems": 0, "maxItems": 2}}})
        );
    }

    #[test]
    fn the_text_that_the_journal_hashes_keeps_its_order() {
        let numbers = Schema::list(Schema::Integer { min: 1, max: 5000 }, 1, 3000);
        assert_eq!(
            serde_json::to_string(&Schema::object([("a", Schema::Thought(9000)), ("b", numbers)])).unwrap(),
            concat!(
                r#"{"type":"object","required":["a","b"],"additionalProperties":false,"properties":{"#,
                r#""a":{"type":"string","minLength":1,"maxLength":9000},"b":{"type":"array","#,
                r#""items":{"type":"integer","minimum":1,"maximum":5000},"minItems":1,"maxItems":3000}}}"#
            )
        );
    }
}
