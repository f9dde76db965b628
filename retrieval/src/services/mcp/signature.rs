//! Infers which of a server's tools searches, and which of its arguments take the query and the limit.

use serde_json::{Map, Value};

use super::Tool;
use crate::SearchRequest;
use crate::services::{list, text};

const QUERY_NAMES: [&str; 7] = ["query", "q", "search_query", "queries", "question", "keywords", "term"];
const LIMIT_NAMES: [&str; 8] =
    ["limit", "max_results", "maxResults", "num_results", "numResults", "count", "top_k", "k"];

#[derive(Debug)]
pub(super) struct Signature {
    pub tool: String,
    query: String,
    properties: Value,
}

impl Signature {
    /// A tool without "search" in its name is picked only if the user names it, since a call may have side effects.
    pub fn infer(tools: &Value, wanted: &Tool) -> Result<Self, String> {
        let name_of = |tool: &Value| text(&tool["name"]).to_owned();
        let is_search_tool = |tool: &&Value| {
            name_of(tool).to_lowercase().contains("search") && tool["annotations"]["destructiveHint"] != true
        };
        let exact = list(tools).find(|tool| name_of(tool) == wanted.name.as_deref().unwrap_or("search"));
        let candidates = Vec::from_iter(list(tools).filter(is_search_tool));
        let only = candidates.first().copied().filter(|_| candidates.len() == 1 && wanted.name.is_none());
        let Some(tool) = exact.or(only) else {
            let names = Vec::from_iter(list(tools).map(name_of)).join(", ");
            return Err(format!("needs `tool` set to one of its tools ({names})"));
        };

        let name = name_of(tool);
        let properties = &tool["inputSchema"]["properties"];
        let is_unset = |name: &&str| !wanted.arguments.contains_key(*name);
        let required = || list(&tool["inputSchema"]["required"]).map(text).filter(is_unset);
        let conventional = QUERY_NAMES.into_iter().find(|name| properties.get(name).is_some());
        let query = wanted.query_argument.as_deref().or(conventional).or(required().next());
        let query = query.ok_or_else(|| format!("needs `query_argument` set for its tool {name}"))?;
        if let Some(other) = required().find(|other| *other != query && !LIMIT_NAMES.contains(other)) {
            return Err(format!("needs `{other}` among the `arguments` for its tool {name}"));
        }
        Ok(Self { tool: name, query: query.to_owned(), properties: properties.clone() })
    }

    pub fn arguments(&self, tool: &Tool, request: &SearchRequest) -> Map<String, Value> {
        let mut arguments = tool.arguments.clone();
        let takes_list = self.properties[&self.query]["type"] == "array";
        let query = request.query.as_str();
        arguments.insert(self.query.clone(), if takes_list { vec![query].into() } else { query.into() });
        let limit_argument = LIMIT_NAMES.iter().find_map(|name| Some((name, self.properties.get(name)?)));
        if let Some((name, schema)) = limit_argument {
            let bound = |end: &str| schema[end].as_f64().map(|bound| bound as usize);
            let limit =
                request.limit.max(bound("minimum").unwrap_or(0)).min(bound("maximum").unwrap_or(usize::MAX));
            arguments.entry(*name).or_insert(limit.into());
        }
        arguments
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_search_tool_and_its_arguments_are_inferred_or_asked_for() {
        let schema = json!({"properties": {"topic": {"type": "array"}, "count": {"maximum": 3}, "shelf": {}}, "required": ["shelf", "topic"]});
        let tools = json!([{"name": "delete_all"}, {"name": "web_search", "inputSchema": schema}]);
        let tool = Tool { arguments: Map::from_iter([("shelf".into(), "A".into())]), ..Tool::default() };
        let arguments =
            Signature::infer(&tools, &tool).unwrap().arguments(&tool, &SearchRequest::new("mill", 5));
        assert_eq!(Value::from(arguments), json!({"shelf": "A", "topic": ["mill"], "count": 3}));

        assert!(Signature::infer(&tools, &Tool::default()).unwrap_err().contains("among the `arguments`"));
        let problem = Signature::infer(&json!([{"name": "delete_all"}]), &tool).unwrap_err();
        assert_eq!(problem, "needs `tool` set to one of its tools (delete_all)");
    }
}
