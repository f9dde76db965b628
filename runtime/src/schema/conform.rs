//! Validates a reply and coerces it to its schema, because some servers ignore schemas.

use serde_json::{Map, Value, json};

use super::Schema;

/// Text may be this many times its limit, because cutting a sentence can change its meaning.
const TEXT_LIMIT_FACTOR: usize = 4;

#[derive(Debug, PartialEq)]
pub struct Conformed {
    pub value: Value,
    /// List items that were left out because they broke the schema.
    pub dropped: Vec<Value>,
}

impl Schema {
    /// Coerces values whose meaning is unambiguous, and drops invalid or duplicate list items. Any other mismatch
    /// is an error.
    pub fn conform(&self, value: &Value) -> Result<Conformed, String> {
        let mut dropped = Vec::new();
        let value = self.coerce(value, &mut dropped)?;
        Ok(Conformed { value, dropped })
    }

    fn coerce(&self, value: &Value, dropped: &mut Vec<Value>) -> Result<Value, String> {
        match self {
            Self::Object(fields) => coerce_object(fields, value, dropped),
            Self::List { item, max, .. } => Ok(coerce_list(item, *max, value, dropped)),
            Self::Text(max) => match scalar_text(value) {
                Some(text) if !text.is_empty() => {
                    Ok(text.chars().take(max * TEXT_LIMIT_FACTOR).collect::<String>().into())
                }
                _ => Err("is not text".into()),
            },
            Self::Thought(max) => {
                Ok(scalar_text(value).unwrap_or_default().chars().take(*max).collect::<String>().into())
            }
            Self::Integer { min, max } => scalar_text(value)
                .and_then(|text| text.parse::<i64>().ok())
                .filter(|number| (*min..=*max).contains(number))
                .map(Value::from)
                .ok_or_else(|| format!("is not a number from {min} to {max}")),
            Self::Boolean => match scalar_text(value).map(|text| text.to_lowercase()).as_deref() {
                Some("true" | "yes") => Ok(true.into()),
                Some("false" | "no") => Ok(false.into()),
                _ => Err("is not true or false".into()),
            },
            Self::Choice(options) => scalar_text(value)
                .and_then(|text| {
                    let bare = text.trim_matches(['[', ']']);
                    let exact = options.iter().find(|option| **option == text);
                    exact.or_else(|| options.iter().find(|option| option.eq_ignore_ascii_case(bare)))
                })
                .map(|option| Value::from(option.as_str()))
                .ok_or_else(|| "is not one of the choices".into()),
            Self::AnyOf(options) => {
                let conformed = options.iter().find_map(|option| option.conform(value).ok());
                let conformed = conformed.ok_or("has none of the allowed forms")?;
                dropped.extend(conformed.dropped);
                Ok(conformed.value)
            }
        }
    }
}

fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn coerce_object(
    fields: &[(String, Schema)],
    value: &Value,
    dropped: &mut Vec<Value>,
) -> Result<Value, String> {
    let actual = value.as_object().ok_or("is not an object")?;
    let has_known_field = fields.iter().any(|(name, _)| actual.contains_key(name));
    let mut coerced = Map::new();
    for (name, schema) in fields {
        let field = match (actual.get(name), schema) {
            (Some(field), _) => field,
            // Models leave out empty lists, but `{}` is no reply at all.
            (None, Schema::List { .. } | Schema::Thought(_)) if has_known_field => &Value::Null,
            (None, _) => return Err(format!("lacks `{name}`")),
        };
        let field =
            schema.coerce(field, dropped).map_err(|problem| format!("has a `{name}` that {problem}"))?;
        coerced.insert(name.to_string(), field);
    }
    Ok(Value::Object(coerced))
}

/// A list may end up shorter than its minimum, which only guides generation.
fn coerce_list(item: &Schema, max: usize, value: &Value, dropped: &mut Vec<Value>) -> Value {
    let actual = match value {
        Value::Array(items) => items.as_slice(),
        Value::Null => &[],
        single => std::slice::from_ref(single),
    };
    let mut kept = Vec::new();
    for candidate in actual {
        if kept.len() == max {
            break;
        }
        // A bare string stands for an item's first field, as in a list of claims without sources.
        let wrapped = match (item, candidate) {
            (Schema::Object(fields), Value::String(_)) => {
                fields.first().map(|(name, _)| json!({name: candidate}))
            }
            _ => None,
        };
        match item.coerce(wrapped.as_ref().unwrap_or(candidate), dropped) {
            Ok(coerced) if kept.contains(&coerced) => {}
            Ok(coerced) => kept.push(coerced),
            Err(_) => dropped.push(candidate.clone()),
        }
    }
    Value::Array(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Schema {
        Schema::object([
            ("text", Schema::Text(5)),
            ("numbers", Schema::list(Schema::Integer { min: 1, max: 4 }, 0, 3)),
            ("ids", Schema::list(Schema::choice(["E1", "E2"]), 0, 3)),
        ])
    }

    #[test]
    fn invalid_and_duplicate_items_are_dropped_and_near_misses_are_coerced() {
        let reply = json!({"text": "much too long for its limit", "numbers": [2, "3", 2, 9], "ids": ["[e2]", "E7"], "more": 1});
        let conformed = schema().conform(&reply).unwrap();
        assert_eq!(
            conformed.value,
            json!({"text": "much too long for it", "numbers": [2, 3], "ids": ["E2"]})
        );
        assert_eq!(conformed.dropped, [json!(9), json!("E7")]);
    }

    #[test]
    fn a_thought_may_be_blank_or_missing() {
        let schema = Schema::object([("thought", Schema::Thought(9)), ("done", Schema::Boolean)]);
        for reply in [json!({"thought": "", "done": true}), json!({"done": true})] {
            assert_eq!(schema.conform(&reply).unwrap().value, json!({"thought": "", "done": true}));
        }
    }

    #[test]
    fn a_missing_list_is_empty_but_an_empty_object_is_refused() {
        assert_eq!(schema().conform(&json!({"text": "a"})).unwrap().value["ids"], json!([]));
        let lists_only = Schema::object([("ids", Schema::list(Schema::Boolean, 0, 1))]);
        assert_eq!(lists_only.conform(&json!({})), Err("lacks `ids`".into()));
    }
}
