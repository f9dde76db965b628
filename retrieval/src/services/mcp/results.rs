//! A tool's result as documents. MCP has no format for search results, so the common ones are read:
//! records in JSON, resources and links, and text with `Title:` and `URL:` lines.

use serde_json::{Map, Value};

use crate::documents::Record;
use crate::services::{list, text};
use crate::web::Fault;
use crate::{Document, address};

const SUMMARY_KEYS: [&str; 5] = ["snippet", "abstract", "summary", "description", "excerpt"];

pub(super) fn read(result: &Value, tool: &str) -> Result<Vec<Document>, Fault> {
    let blocks = || list(&result["content"]);
    if result["isError"] == true {
        let said = blocks().map(|block| text(&block["text"])).collect::<Vec<_>>().join(" ");
        return Err(failure(&said));
    }
    // Many tools report a failure in their own JSON, which would pass for no results or for one.
    let written = blocks().filter_map(|block| serde_json::from_str::<Value>(text(&block["text"])).ok());
    for json in written.chain([result["structuredContent"].clone()]) {
        let said = json["error"]
            .as_str()
            .map(str::to_owned)
            .or(json["error"].as_object().map(|_| json["error"].to_string()));
        if let Some(said) = said.filter(|said| !said.is_empty() && records(&json).is_empty()) {
            return Err(failure(&said));
        }
    }
    let mut found = records(&result["structuredContent"]);
    if found.is_empty() {
        found = blocks().flat_map(block).collect();
    }
    for document in &mut found {
        if document.url.is_empty() {
            (document.url, document.is_excerpt) = (address::label("mcp", document), false);
        }
        if document.title.is_empty() {
            document.title = tool.to_owned();
        }
    }
    Ok(found)
}

fn failure(said: &str) -> Fault {
    Fault::Failed(format!("failed: {}", &said[..said.floor_char_boundary(1000)]))
}

fn block(block: &Value) -> Vec<Document> {
    if block["type"] != "text" {
        return records(block.get("resource").unwrap_or(block));
    }
    let said = text(&block["text"]);
    match serde_json::from_str::<Value>(said) {
        Ok(json) if is_hollow(&json) => Vec::new(),
        Ok(json) => Some(records(&json)).filter(|found| !found.is_empty()).unwrap_or_else(|| labelled(said)),
        Err(_) => labelled(said),
    }
}

/// Whether it is how an empty list of results is written.
fn is_hollow(json: &Value) -> bool {
    let lists: Vec<&Vec<Value>> = match json {
        Value::Object(fields) => fields.values().filter_map(Value::as_array).collect(),
        other => other.as_array().into_iter().collect(),
    };
    json.is_null()
        || !lists.is_empty() && lists.iter().all(|list| list.is_empty()) && records(json).is_empty()
}

/// The innermost objects that have text, at any depth.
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

/// A label that its result already has starts the next result.
fn labelled(said: &str) -> Vec<Document> {
    let mut found = vec![Document::new("", "", "")];
    for line in said.lines() {
        let (label, value) = line
            .split_once(':')
            .map_or((String::new(), line), |(label, value)| (label.trim().to_lowercase(), value.trim()));
        let is_next = |last: &Document| {
            label == "title" && !last.title.is_empty() || label == "url" && !last.url.is_empty()
        };
        if found.last().is_some_and(is_next) {
            found.push(Document::new("", "", ""));
        }
        let Some(last) = found.last_mut() else { break };
        match &*label {
            "title" => last.title = value.into(),
            "url" => (last.url, last.is_excerpt) = (value.into(), value.starts_with("http")),
            "content" | "text" | "description" | "snippet" => last.text += &format!("{value}\n"),
            _ => last.text += &format!("{line}\n"),
        }
    }
    found.iter_mut().for_each(|document| document.text = document.text.trim().to_owned());
    found.retain(|document| !document.text.is_empty());
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_common_form_gives_the_same_results() {
        let said = |text: String| json!({"content": [{"type": "text", "text": text}]});
        let records = json!({"summary": "Two hits.", "results": [
            {"title": "A", "link": "https://a.test", "snippet": "One."}, {"title": "B", "url": "https://b.test", "text": "Two."}]});
        for result in [
            json!({"structuredContent": records, "content": []}),
            said(records.to_string()),
            said(
                "Title: A\nDescription: One.\nURL: https://a.test\n\nTitle: B\nURL: https://b.test\nTwo."
                    .into(),
            ),
            json!({"content": [
                {"type": "resource_link", "name": "A", "uri": "https://a.test", "description": "One."},
                {"type": "image", "data": "AA=="},
                {"type": "resource", "resource": {"title": "B", "uri": "https://b.test", "text": "Two."}}]}),
        ] {
            let found = read(&result, "search").unwrap();
            let found: Vec<_> = found.iter().map(|it| (&*it.title, &*it.url, &*it.text)).collect();
            assert_eq!(found, [("A", "https://a.test", "One."), ("B", "https://b.test", "Two.")], "{result}");
        }
        assert!(read(&said("{\"results\": []}".into()), "search").unwrap().is_empty());
        assert!(read(&said(json!({"results": [], "error": "index offline"}).to_string()), "search").is_err());
        assert_eq!(
            read(&said(json!({"hits": ["One."], "notes": []}).to_string()), "search").unwrap().len(),
            1
        );
        assert!(read(&said("Plain words.".into()), "search").unwrap()[0].url.starts_with("urn:mcp:"));
    }
}
