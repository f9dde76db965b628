//! Schemas within each server's limits, and the fallbacks when one is refused.

use super::*;

fn ids(count: usize) -> Schema {
    Schema::choice((1..=count).map(|number| format!("E{number}")))
}

fn large_request() -> Request {
    let schema = Schema::object([
        ("numbers", Schema::list(Schema::Integer { min: 1, max: 900 }, 0, 900)),
        ("text", Schema::Text(2000)),
        ("short", Schema::Text(120)),
        ("grade", Schema::choice(["yes", "no"])),
        ("sources", Schema::list(ids(400), 1, 8)),
        ("claims", Schema::list(ids(700), 0, 700)),
    ]);
    Request { schema, ..request() }
}

/// Collects the values of a JSON Schema keyword, at any depth.
fn values_of<'a>(keyword: &str, json: &'a Value) -> Vec<&'a Value> {
    match json {
        Value::Object(fields) => fields
            .get(keyword)
            .into_iter()
            .chain(fields.values().flat_map(|field| values_of(keyword, field)))
            .collect(),
        Value::Array(items) => items.iter().flat_map(|item| values_of(keyword, item)).collect(),
        _ => Vec::new(),
    }
}

fn numbers(keyword: &str, body: &Value) -> Vec<u64> {
    values_of(keyword, body).into_iter().filter_map(Value::as_u64).collect()
}

fn enum_sizes(body: &Value) -> Vec<usize> {
    values_of("enum", body).into_iter().map(|options| options.as_array().unwrap().len()).collect()
}

#[tokio::test]
async fn a_large_schema_is_within_the_limits_of_openai_gemini_and_llama_cpp_at_once() {
    let (model, requests) = serve(Api::OpenAi, |body| {
        if enum_sizes(body).iter().sum::<usize>() > 1000 {
            bad_request("Invalid schema for response_format: expected at most 1000 enum values in total")
        } else if numbers("maxItems", body).iter().sum::<u64>() > 960 {
            bad_request("Request contains an invalid argument.")
        } else if numbers("maxLength", body).iter().any(|&length| length >= 2000) {
            bad_request("Failed to initialize samplers: failed to parse grammar")
        } else {
            empty_object()
        }
    })
    .await;
    model.complete(&large_request()).await.unwrap();
    assert_eq!(lock(&requests).len(), 1);

    let body = last_body(&requests);
    assert_eq!(enum_sizes(&body), [2, 400]);
    assert_eq!((numbers("maxItems", &body), numbers("maxLength", &body)), (vec![8], vec![120]));
    assert_eq!(numbers("maximum", &body), [900]);
}

#[tokio::test]
async fn a_choice_of_long_options_becomes_text() {
    let (model, requests) = serve(Api::OpenAi, |_| empty_object()).await;
    let titles = Schema::choice((0..300).map(|number| format!("{number:060}")));
    model.complete(&Request { schema: Schema::object([("title", titles)]), ..request() }).await.unwrap();
    assert_eq!(enum_sizes(&last_body(&requests)), [0; 0]);
}

#[tokio::test]
async fn anthropic_gets_fewer_choices_when_its_grammar_is_too_large() {
    let (model, requests) = serve(Api::Anthropic, |body| match enum_sizes(body).iter().sum() {
        ..50_usize => anthropic_message("{}", json!({"stop_reason": "end_turn"})),
        _ => bad_request("The compiled grammar is too large, which would cause performance issues."),
    })
    .await;
    model.complete(&large_request()).await.unwrap();
    let schema = Schema::object([("grade", Schema::choice(["yes", "no"])), ("source", ids(80))]);
    assert!(!model.complete(&Request { schema, ..request() }).await.unwrap().schema_refused);

    let sent: Vec<_> = lock(&requests).iter().map(|(_, _, body)| enum_sizes(body)).collect();
    assert_eq!(sent, [vec![2], vec![2, 80], vec![2]]);
}

#[tokio::test]
async fn servers_that_use_xgrammar_get_no_bounds_on_text() {
    for (owner, lengths) in [("vllm", vec![]), ("sglang", vec![]), ("llamacpp", vec![1, 120])] {
        let (model, requests) =
            serve_with_routes(Api::OpenAi, model_list_of(owner), |_| empty_object()).await;
        model.complete(&large_request()).await.unwrap();
        let body = last_body(&requests);
        assert_eq!([numbers("minLength", &body), numbers("maxLength", &body)].concat(), lengths);
        assert_eq!(numbers("maxItems", &body), [8]);
    }
}

#[tokio::test]
async fn a_server_without_schemas_gets_the_schema_in_the_prompt() {
    let (model, requests) = serve(Api::OpenAi, |body| match body.get("response_format") {
        Some(_) => response(422, json!({"detail": "response_format is unavailable"})),
        None => empty_object(),
    })
    .await;
    assert!(model.complete(&request()).await.unwrap().schema_refused);
    assert!(last_body(&requests)["messages"][1]["content"].as_str().unwrap().contains("\"query\""));

    lock(&requests).clear();
    model.complete(&request()).await.unwrap();
    assert_eq!(lock(&requests).len(), 1);
}

#[tokio::test]
async fn one_refused_schema_weakens_neither_other_tasks_nor_smaller_schemas() {
    let (model, requests) = serve(Api::OpenAi, |body| {
        let format = &body["response_format"];
        match format["json_schema"]["name"] == "plan" && format.to_string().contains("claims") {
            true => bad_request("Invalid schema"),
            false => empty_object(),
        }
    })
    .await;
    assert!(model.complete(&large_request()).await.unwrap().schema_refused);
    for other in [request(), Request { task: "answer", ..large_request() }] {
        assert!(!model.complete(&other).await.unwrap().schema_refused);
        assert_eq!(numbers("maxLength", &last_body(&requests)).len(), 1);
    }
}

/// Answers as OpenRouter does when no provider of the model supports what `is_unsupported` finds.
async fn open_router(is_unsupported: fn(&Value) -> bool) -> Value {
    let (model, requests) = serve(Api::OpenAi, move |body| {
        let message = "No endpoints found that can handle the requested parameters.";
        match body["provider"]["require_parameters"] == true && is_unsupported(body) {
            true => response(404, json!({"error": {"code": 404, "message": message}})),
            false => empty_object(),
        }
    })
    .await;
    as_open_router(model).complete(&request()).await.unwrap();
    last_body(&requests)
}

#[tokio::test]
async fn open_router_loses_its_sampling_fields_before_its_schema() {
    let body = open_router(|body| body.get("temperature").is_some()).await;
    assert_eq!(body["provider"], json!({"require_parameters": true}));
    assert_eq!(body["response_format"]["type"], "json_schema");

    let body = open_router(|body| body["response_format"]["type"] == "json_schema").await;
    assert_eq!(body["response_format"]["type"], "json_object");
    assert_eq!((&body["seed"], &body["temperature"]), (&json!(7), &json!(0.0)));
}
