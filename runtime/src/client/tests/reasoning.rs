//! Models that think before they reply: their room, their cost, and the thought that they need not write.

use super::*;
use crate::endpoint::{Endpoint, Limits};
use crate::model_check::check_model;

fn thinking(reasoning: &str, finish: Option<&str>) -> Value {
    json!({"choices": [{"delta": {"reasoning": reasoning}, "finish_reason": finish}]})
}

/// Answers as a model that needs this many tokens to finish its thought.
fn think_for(tokens: u64, body: &Value) -> Response {
    match body["max_tokens"].as_u64() {
        Some(limit) if limit < tokens => stream(&[thinking("Let me see", Some("length"))]),
        _ => stream(&[thinking("Let me see", None), delta(r#"{"ready": true}"#, Some("stop"))]),
    }
}

fn limits(requests: &RequestLog) -> Vec<u64> {
    lock(requests).iter().map(|(_, _, body)| body["max_tokens"].as_u64().unwrap()).collect()
}

fn request_with_thought() -> Request {
    let messages = vec![
        Message::new(Speaker::System, r#"Reply as {"thought", "query"}."#),
        Message::new(Speaker::User, "Where?"),
        Message::new(Speaker::Assistant, r#"{"thought": "I need a place.", "query": "mill"}"#),
        Message::new(Speaker::User, "Why?"),
    ];
    let schema = Schema::object([("thought", Schema::Thought(99)), ("query", Schema::Text(9))]);
    Request { messages, schema, ..request() }
}

#[tokio::test]
async fn reasoning_that_hits_the_token_limit_raises_it() {
    let (model, requests) = serve(Api::OpenAi, |body| think_for(5000, body)).await;
    for is_cut_off in [true, true, false, false] {
        assert_eq!(model.complete(&request()).await.unwrap().cut_off, is_cut_off);
    }
    assert_eq!(limits(&requests), [20, 4116, 16404, 16404]);
    assert_eq!(model.extra_tokens(&request()), 16384);
}

#[tokio::test]
async fn reasoning_in_the_text_counts_unless_it_is_blank_or_quoted() {
    for (text, expected) in [
        ("<think>Hm", 4096),
        ("Hm.</think>{}", 4096),
        ("<think>\n\n</think>{}", 0),
        (r#"{"query": "a </think> tag"}"#, 0),
    ] {
        let (model, _) = serve(Api::OpenAi, move |_| stream(&[delta(text, Some("stop"))])).await;
        model.complete(&request()).await.unwrap();
        assert_eq!(model.extra_tokens(&request()), expected, "{text}");
    }
}

#[tokio::test]
async fn the_model_check_asks_again_after_a_cut_off() {
    let endpoint = Endpoint::new("the server", Limits::default());
    for (tokens, problem) in [(5000, None), (50_000, Some("the reply was cut off at its token limit"))] {
        let (model, requests) = serve(Api::OpenAi, move |body| think_for(tokens, body)).await;
        assert_eq!(check_model(&endpoint, &model).await.unwrap().err().as_deref(), problem);
        assert_eq!(lock(&requests).len(), 3);
    }
}

#[tokio::test]
async fn reasoning_tokens_shrink_to_fit_a_small_window_and_stay_there() {
    for message in [
        "This model's maximum context length is 2048 tokens.",
        "max_tokens=4116 cannot be greater than max_model_len=max_total_tokens=2048. Please request fewer output tokens.",
    ] {
        let (model, requests) = serve(Api::OpenAi, move |body| match body["max_tokens"].as_u64() {
            Some(..2048) => think_for(9000, body),
            _ => response(400, json!({"error": {"message": message, "param": "max_tokens"}})),
        })
        .await;
        for _ in 0..3 {
            model.complete(&request()).await.unwrap();
        }
        let left = 2048 - request().estimated_prompt_tokens() as u64;
        assert_eq!(limits(&requests), [20, 4116, left, left]);
    }
}

#[tokio::test]
async fn an_overflow_that_names_no_window_takes_the_room_for_reasoning_first() {
    let (model, requests) = serve(Api::OpenAi, |_| bad_request("Context size has been exceeded.")).await;
    lock(&model.capabilities).reasoning_tokens = 16;
    assert_eq!(model.complete(&request()).await, Err(ModelError::Overflow { window: None }));
    assert_eq!(limits(&requests), [36, 24, 21, 20]);
}

#[tokio::test]
async fn a_limit_on_output_is_learnt_from_each_wording() {
    for (message, learnt) in [
        ("max_tokens is too large: 9000. This model supports at most 8192 completion tokens.", 8192),
        (
            "max_tokens: 9000 > 8192, which is the maximum allowed number of output tokens for m-20250805",
            8192,
        ),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("Error 400: max_tokens is too large", 4500),
    ] {
        let (model, requests) = serve(Api::OpenAi, move |body| match body["max_tokens"].as_u64() {
            Some(..=8192) => empty_object(),
            _ => bad_request(message),
        })
        .await;
        lock(&model.capabilities).reasoning_tokens = 8980;
        model.complete(&request()).await.unwrap();
        model.complete(&request()).await.unwrap();
        assert_eq!(limits(&requests), [9000, learnt, learnt]);
    }
}

#[tokio::test]
async fn ollama_gets_no_more_room_than_its_window_has() {
    let running = route("/api/ps", json!({"models": [{"name": "m:latest", "context_length": 4096}]}));
    let (model, requests) = serve_with_routes(Api::OpenAi, running, |body| think_for(100, body)).await;
    model.complete(&request()).await.unwrap();
    model.complete(&request()).await.unwrap();
    assert_eq!(limits(&requests), [20, 4096 - request().estimated_prompt_tokens() as u64]);
}

#[tokio::test]
async fn an_error_for_a_used_up_limit_is_a_cut_off() {
    let message = "Could not finish the message because max_tokens or model output limit was reached.";
    let (model, requests) = serve(Api::OpenAi, move |_| bad_request(message)).await;
    let reply = model.complete(&request()).await.unwrap();
    assert_eq!((reply.cut_off, reply.completion_tokens), (true, 20));
    model.complete(&request()).await.unwrap();
    assert_eq!(limits(&requests), [20, 4116]);
}

#[tokio::test]
async fn thinking_that_shows_only_in_the_total_is_counted_and_given_room() {
    let usage = json!({"usage": {"prompt_tokens": 758, "completion_tokens": 102, "total_tokens": 1725}});
    let (model, requests) =
        serve(Api::OpenAi, move |_| stream(&[delta("{", Some("length")), usage.clone()])).await;
    assert_eq!(model.complete(&request()).await.unwrap().completion_tokens, 967);
    model.complete(&request()).await.unwrap();
    assert_eq!(limits(&requests), [20, 4116]);
}

#[tokio::test]
async fn shown_reasoning_is_counted_once_whether_or_not_the_server_counts_it() {
    let reasoning = "word ".repeat(300);
    let estimate = |text: &str| tokens::estimate(text) as u64;
    for (usage, expected) in [
        (json!({"completion_tokens": 350, "completion_tokens_details": {"reasoning_tokens": 348}}), 350),
        (json!({"completion_tokens": 2}), 2 + estimate(&reasoning)),
        (Value::Null, estimate("{}") + estimate(&reasoning)),
    ] {
        let events = [thinking(&reasoning, None), delta("{}", Some("stop")), json!({"usage": usage})];
        assert_eq!(complete_with(move || stream(&events)).await.unwrap().completion_tokens, expected);
    }
}

#[tokio::test]
async fn json_that_lm_studio_files_under_reasoning_is_the_reply() {
    let whole = |reasoning: &str| {
        let message = json!({"content": "", "reasoning_content": reasoning});
        let body = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
        serve(Api::OpenAi, move |_| response(200, &body))
    };
    let (model, _) = whole(r#"{"query": "a"}"#).await;
    assert_eq!(model.complete(&request()).await.unwrap().text, r#"{"query": "a"}"#);
    assert!(!lock(&model.capabilities).thinks);

    let (model, _) = whole(r#"Perhaps {"query": "a"}, but no."#).await;
    assert_eq!(model.complete(&request()).await.unwrap().text, "");
}

#[tokio::test]
async fn claude_is_never_asked_to_write_a_thought() {
    let (model, requests) = serve(Api::Anthropic, |body| match body.to_string().contains("thought") {
        true => anthropic_message("", json!({"stop_reason": "refusal"})),
        false => anthropic_message(r#"{"query": "a"}"#, json!({"stop_reason": "end_turn"})),
    })
    .await;
    let request = request_with_thought();
    let reply = model.complete(&request).await.unwrap();
    assert_eq!(
        crate::reply::parse(&reply, &request.schema).unwrap().value,
        json!({"thought": "", "query": "a"})
    );

    let body = last_body(&requests);
    assert_eq!(body["system"], r#"Reply as {"query"}."#);
    assert_eq!(body["messages"][1]["content"], r#"{"query": "mill"}"#);
}

#[tokio::test]
async fn other_models_write_a_thought_until_they_are_seen_to_think() {
    for (reasoning, is_asked_again) in [("Hm.", false), ("", true)] {
        let (model, requests) =
            serve(Api::OpenAi, move |_| stream(&[thinking(reasoning, None), delta("{}", Some("stop"))]))
                .await;
        for is_asked in [true, is_asked_again] {
            model.complete(&request_with_thought()).await.unwrap();
            assert_eq!(last_body(&requests).to_string().contains("thought"), is_asked);
        }
    }
}
