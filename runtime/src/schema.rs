//! The subset of JSON Schema that every model server accepts.

mod conform;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

pub use conform::Conformed;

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

/// Whether the JSON Schema includes lengths and ranges. Some strict servers reject them.
#[derive(Clone, Copy, PartialEq)]
enum Bounds {
    Included,
    Omitted,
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
        self.render(Bounds::Included)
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

    pub fn to_json_without_bounds(&self) -> Value {
        self.render(Bounds::Omitted)
    }

    fn render(&self, bounds: Bounds) -> Value {
        let bounded = |mut schema: Value, limits: [(&str, Value); 2]| {
            if bounds == Bounds::Included {
                for (name, limit) in limits {
                    schema[name] = limit;
                }
            }
            schema
        };
        match self {
            Self::Object(fields) => {
                let properties: Map<String, Value> =
                    fields.iter().map(|(name, field)| (name.to_string(), field.render(bounds))).collect();
                let required: Vec<&str> = fields.iter().map(|(name, _)| &**name).collect();
                let mut schema =
                    json!({"type": "object", "required": required, "additionalProperties": false});
                schema["properties"] = Value::Object(properties);
                schema
            }
            Self::List { item, min, max } => {
                let mut schema = json!({"type": "array"});
                schema["items"] = item.render(bounds);
                bounded(schema, [("minItems", json!(min)), ("maxItems", json!(max))])
            }
            Self::Text(max) | Self::Thought(max) => {
                bounded(json!({"type": "string"}), [("minLength", json!(1)), ("maxLength", json!(max))])
            }
            Self::Integer { min, max } => {
                bounded(json!({"type": "integer"}), [("minimum", json!(min)), ("maximum", json!(max))])
            }
            Self::Boolean => json!({"type": "boolean"}),
            Self::Choice(options) => json!({"type": "string", "enum": options}),
            Self::AnyOf(options) => {
                let options = options.iter().map(|option| option.render(bounds)).collect();
                Value::Object(Map::from_iter([("anyOf".to_owned(), Value::Array(options))]))
            }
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
    use super::*;

    #[test]
    fn objects_are_closed_and_require_every_field_as_strict_servers_demand() {
        let schema = Schema::object([("ids", Schema::list(Schema::choice(["E1"]), 0, 2))]);
        assert_eq!(
            schema.to_json(),
            json!({"type": "object", "required": ["ids"], "additionalProperties": false, "properties": {
                "ids": {"type": "array", "items": {"type": "string", "enum": ["E1"]}, "minItems": 0, "maxItems": 2}}})
        );
        assert_eq!(schema.to_json_without_bounds()["properties"]["ids"].get("maxItems"), None);
    }
}
