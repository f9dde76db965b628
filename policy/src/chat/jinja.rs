//! Jinja as `transformers` sets it up for chat templates.

use std::fmt::Write;
use std::sync::LazyLock;

use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, context};
use regex::Regex;
use serde_json::{Map, Value};

/// These tags only mark the assistant's text, so they are compiled as a condition that always holds.
static GENERATION_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?<open>\{%[-+]?\s*)(?<end>end)?generation(?<close>\s*[-+]?%\})")
        .expect("the pattern is well formed")
});

pub(super) struct Template(Environment<'static>);

fn invalid(problem: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem.to_string())
}

impl Template {
    pub fn compile(source: &str) -> Result<Self, Error> {
        // Jinja reads every kind of line break in a template as a line feed.
        let source = source.replace("\r\n", "\n");
        let source = GENERATION_TAG.replace_all(&source, |found: &regex::Captures| {
            let tag = if found.name("end").is_some() { "endif" } else { "if true" };
            format!("{}{tag}{}", &found["open"], &found["close"])
        });
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| Err::<String, _>(invalid(message)));
        environment.add_filter("tojson", tojson);
        environment.add_template_owned("chat", source.into_owned())?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: &Map<String, Value>, date: NaiveDate) -> Result<String, Error> {
        let strftime_now = minijinja::Value::from_function(move |format: &str| {
            let mut text = String::new();
            let written = write!(text, "{}", date.and_time(NaiveTime::MIN).and_utc().format(format));
            written.map(|()| text).map_err(|_| invalid(format!("{format:?} is not a date's format")))
        });
        let variables = minijinja::Value::from(Serde(variables));
        self.0.get_template("chat")?.render(context! { strftime_now, ..variables })
    }
}

/// Acts as Python's `json.dumps` does, with the same options. Jinja's own filter would escape HTML.
fn tojson(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let mut json = serde_json::to_value(value).map_err(invalid)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    let indent: Option<usize> = options.get("indent")?;
    let separators = match options.get::<Option<Vec<String>>>("separators")? {
        Some(given) => <[String; 2]>::try_from(given).map_err(|_| invalid("tojson takes two separators"))?,
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let text = JsonStyle { indent, separators }.write(&json, 0);
    if options.get::<Option<bool>>("ensure_ascii")? != Some(true) {
        return Ok(text);
    }
    let escaped =
        |unit: u16| if unit < 0x7f { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    Ok(text.encode_utf16().map(escaped).collect())
}

/// Writes JSON as `tojson` does with no options.
pub(super) fn json_text(json: &Value) -> String {
    JsonStyle { indent: None, separators: [", ".into(), ": ".into()] }.write(json, 0)
}

struct JsonStyle {
    indent: Option<usize>,
    /// The first goes between items, and the second between a key and its value.
    separators: [String; 2],
}

impl JsonStyle {
    fn write(&self, json: &Value, depth: usize) -> String {
        let [comma, colon] = &self.separators;
        let field = |(key, value): (&String, &Value)| {
            format!("{}{colon}{}", Value::from(key.as_str()), self.write(value, depth + 1))
        };
        let ([open, close], items): (_, Vec<String>) = match json {
            Value::Array(items) if !items.is_empty() => {
                (['[', ']'], items.iter().map(|item| self.write(item, depth + 1)).collect())
            }
            Value::Object(fields) if !fields.is_empty() => (['{', '}'], fields.iter().map(field).collect()),
            _ => return json.to_string(),
        };
        let line = |depth: usize| {
            self.indent.map_or(String::new(), |width| format!("\n{}", " ".repeat(width * depth)))
        };
        let between = format!("{comma}{}", line(depth + 1));
        format!("{open}{}{}{}{close}", line(depth + 1), items.join(&between), line(depth))
    }
}
