//! Converts a tool's result to documents. MCP has no format for search results, so the common ones are read: records in
//! JSON, resources and links, and text with `Title:` and `URL:` lines.

use serde_json::{Map, Value};

use crate::documents::Record;
use crate::services::{list, text};
use crate::web::AttemptError;
use crate::{Document, address, dates};

const SUMMARY_KEYS: [&str; 5] = ["snippet", "abstract", "summary", "description", "excerpt"];

pub(super) fn read(result: &Value, tool: &str) -> Result<Vec<Document>, AttemptError> {
    let blocks = || list(&result["content"]);
    if result["isError"] == true {
        let message = blocks().map(|block| text(&block["text"])).collect::<Vec<_>>().join(" ");
        return Err(failure(&message));
    }
    // Many tools report a failure in their own JSON, which would otherwise be read as no results or as one.
    let embedded = blocks().filter_map(|block| serde_json::from_str::<Value>(text(&block["text"])).ok());
    for json in embedded.chain([result["structuredContent"].clone()]) {
        let message = match &json["error"] {
            Value::String(message) => message.clone(),
            error if error.is_object() => error.to_string(),
            _ => continue,
        };
        if !message.is_empty() && records(&json).is_empty() {
            return Err(failure(&message));
        }
    }
    let mut found = records(&result["structuredContent"]);
    if found.is_empty() {
        found = blocks().flat_map(block).collect();
    }
    for document in &mut found {
        if document.url.is_empty() {
            document.url = address::placeholder_url("mcp", document);
            document.is_excerpt = false;
        }
        if document.title.is_empty() {
            document.title = tool.to_owned();
        }
    }
    Ok(found)
}

fn failure(message: &str) -> AttemptError {
    AttemptError::Permanent(format!("failed: {}", &message[..message.floor_char_boundary(1000)]))
}

fn block(block: &Value) -> Vec<Document> {
    if block["type"] != "text" {
        return records(block.get("resource").unwrap_or(block));
    }
    let content = text(&block["text"]);
    let Ok(json) = serde_json::from_str::<Value>(content) else { return parse_labelled(content) };
    let found = records(&json);
    if found.is_empty() && !is_empty_list(&json) { parse_labelled(content) } else { found }
}

/// Whether the JSON is one of the ways to write an empty list of results.
fn is_empty_list(json: &Value) -> bool {
    let lists: Vec<&Vec<Value>> = match json {
        Value::Object(fields) => fields.values().filter_map(Value::as_array).collect(),
        other => other.as_array().into_iter().collect(),
    };
    json.is_null() || !lists.is_empty() && lists.iter().all(|list| list.is_empty())
}

/// Finds the innermost objects that have text, at any depth.
fn records(value: &Value) -> Vec<Document> {
    let Some(fields) = value.as_object() else { return list(value).flat_map(records).collect() };
    let inner: Vec<Document> = fields.values().flat_map(records).collect();
    match record(fields) {
        Some(own) if inner.is_empty() || !own.url.is_empty() => vec![own],
        _ => inner,
    }
}

fn record(fields: &Map<String, Value>) -> Option<Document> {
    let record = Record(fields);
    let name = record.field(&["name"]).unwrap_or_default();
    record.document("", &name).or_else(|| {
        let summary = record.with_text(record.field(&SUMMARY_KEYS)?, "", &name);
        Some(Document { is_excerpt: summary.url.starts_with("http"), ..summary })
    })
}

/// Parses `Title:` and `URL:` lines. A label that the current result already has starts the next result.
fn parse_labelled(content: &str) -> Vec<Document> {
    let mut found = vec![Document::new("", "", "")];
    for line in content.lines() {
        let (label, value) = line.split_once(':').unwrap_or(("", line));
        let label = label.trim().to_lowercase();
        let value = value.trim();
        let is_next = |last: &Document| {
            label == "title" && !last.title.is_empty() || label == "url" && !last.url.is_empty()
        };
        if found.last().is_some_and(is_next) {
            found.push(Document::new("", "", ""));
        }
        let Some(last) = found.last_mut() else { break };
        // Further down, a line such as `Date: 1901` is a part of the text.
        let is_head = last.text.trim().is_empty() || label.starts_with("published");
        let may_be_date = is_head && last.published.is_none() && dates::is_field(&label);
        match &*label {
            _ if may_be_date && value == "N/A" => {}
            _ if may_be_date && dates::parse(value).is_some() => last.published = dates::parse(value),
            "title" => last.title = value.into(),
            "url" => (last.url, last.is_excerpt) = (value.into(), value.starts_with("http")),
            "content" | "text" | "description" | "snippet" => last.text += &format!("{value}\n"),
            _ => last.text += &format!("{line}\n"),
        }
    }
    let trimmed = |Document { url, title, text, is_excerpt, published, .. }| Document {
        is_excerpt,
        published,
        ..Document::new(url, title, text.trim())
    };
    found.into_iter().map(trimmed).filter(|document| !document.text.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_common_form_gives_the_same_results() {
        let text_result = |text: &str| json!({"content": [{"type": "text", "text": text}]});
        let records = json!({"summary": "Two hits.", "results": [
            {"title": "A", "link": "https://a.test", "snippet": "One."}, {"title": "B", "url": "https://b.test", "text": "Two."}]});
        let lines = "Title: A\nDescription: One.\nURL: https://a.test\n\nTitle: B\nURL: https://b.test\nTwo.";
        for result in [
            json!({"structuredContent": records, "content": []}),
            text_result(&records.to_string()),
            text_result(lines),
            json!({"content": [
                {"type": "resource_link", "name": "A", "uri": "https://a.test", "description": "One."},
                {"type": "image", "data": "AA=="},
                {"type": "resource", "resource": {"title": "B", "uri": "https://b.test", "text": "Two."}}]}),
        ] {
            let found = read(&result, "search").unwrap();
            let found: Vec<_> = found.iter().map(|it| (&*it.title, &*it.url, &*it.text)).collect();
            assert_eq!(found, [("A", "https://a.test", "One."), ("B", "https://b.test", "Two.")], "{result}");
        }
        let read_text = |text| read(&text_result(text), "search");
        assert!(read_text(r#"{"results": []}"#).unwrap().is_empty());
        assert!(read_text(r#"{"results": [], "error": "index offline"}"#).is_err());
        assert_eq!(read_text(r#"{"hits": ["One."], "notes": []}"#).unwrap().len(), 1);
        assert!(read_text("Plain words.").unwrap()[0].url.starts_with("urn:mcp:"));
    }

    #[test]
    fn a_published_line_dates_its_result_and_is_not_quoted() {
        let lines = "Title: A\nURL: https://a.test\nPublished: 2021-05-06T00:00:00.000Z\nText: One.\n\n\
            Title: B\nURL: https://b.test\nPublished: N/A\nText: The fire.\nDate: 1901";
        let found = read(&json!({"content": [{"type": "text", "text": lines}]}), "search").unwrap();
        let found = Vec::from_iter(found.iter().map(|it| (it.published.as_deref(), &*it.text)));
        assert_eq!(found, [(Some("2021-05-06"), "One."), (None, "The fire.\nDate: 1901")]);
    }
}
