//! The settings `reasoning_effort` and `extra_body` on the wire.

use super::*;

fn with_settings(mut model: ServerModel, effort: Option<&str>, extra_body: Value) -> ServerModel {
    model.config.reasoning_effort = effort.map(str::to_owned);
    model.config.extra_body = extra_body.as_object().cloned().unwrap_or_default();
    model
}

async fn body_with_effort(api: Api, owner: &str, effort: Option<&str>) -> Value {
    let (model, requests) = serve_with_routes(api, model_list_of(owner), move |_| match api {
        Api::OpenAi => empty_object(),
        Api::Anthropic => anthropic_message("{}", json!({"stop_reason": "end_turn"})),
    })
    .await;
    let model = if owner == "openrouter" { as_open_router(model) } else { model };
    with_settings(model, effort, Value::Null).complete(&request()).await.unwrap();
    last_body(&requests)
}

#[tokio::test]
async fn an_effort_is_sent_in_the_form_of_each_server_and_only_if_it_is_set() {
    for (api, owner, effort, pointer, expected) in [
        (Api::OpenAi, "library", "none", "/reasoning_effort", json!("none")),
        (Api::OpenAi, "vllm", "low", "/reasoning_effort", json!("low")),
        (Api::OpenAi, "vllm", "none", "/chat_template_kwargs/enable_thinking", json!(false)),
        (Api::OpenAi, "llamacpp", "none", "/chat_template_kwargs/enable_thinking", json!(false)),
        (Api::OpenAi, "openrouter", "high", "/reasoning/effort", json!("high")),
        (Api::Anthropic, "", "low", "/output_config/effort", json!("low")),
        (Api::Anthropic, "", "none", "/thinking/type", json!("disabled")),
    ] {
        let body = body_with_effort(api, owner, Some(effort)).await;
        assert_eq!(body.pointer(pointer), Some(&expected), "{body}");
        assert!(body.to_string().contains("json_schema"), "{body}");

        let body = body_with_effort(api, owner, None).await.to_string();
        assert!(!body.contains("effort") && !body.contains("thinking"), "{body}");
    }
}

#[tokio::test]
async fn extra_fields_add_to_ours_replace_them_or_remove_them() {
    let (model, requests) = serve(Api::OpenAi, |_| empty_object()).await;
    let extra_body = json!({"top_k": 20, "temperature": 0.6, "seed": null, "provider": {"sort": "price"}});
    with_settings(as_open_router(model), None, extra_body).complete(&request()).await.unwrap();

    let body = last_body(&requests);
    assert_eq!((&body["top_k"], &body["temperature"], body.get("seed")), (&json!(20), &json!(0.6), None));
    assert_eq!(body["provider"], json!({"require_parameters": true, "sort": "price"}));
}

#[tokio::test]
async fn a_refused_setting_is_named_and_never_dropped() {
    let effort = "refused `none` as the setting `reasoning_effort`";
    for (api, message, param, expected) in [
        (Api::OpenAi, "Unsupported value", Some("reasoning_effort"), effort),
        (Api::OpenAi, "\"m\" does not support thinking", None, effort),
        (Api::OpenAi, "No endpoints found that can handle the requested parameters.", None, effort),
        (
            Api::Anthropic,
            "\"thinking.type.disabled\" is not supported. Use output_config.effort.",
            None,
            effort,
        ),
        (Api::OpenAi, "Unknown parameter", Some("top_k"), "refused `top_k` in the setting `extra_body`"),
        (
            Api::Anthropic,
            "`temperature` is deprecated",
            None,
            "refused `temperature` in the setting `extra_body`",
        ),
    ] {
        let error = json!({"error": {"message": message, "param": param}});
        let (model, requests) = serve(api, move |_| response(400, &error)).await;
        let model = with_settings(model, Some("none"), json!({"top_k": 20, "temperature": 0.6}));
        let error = model.complete(&request()).await.unwrap_err();
        assert!(matches!(&error, ModelError::Fatal(text) if text.contains(expected)), "{error:?}");
        assert!(lock(&requests).iter().all(|(_, _, body)| body["top_k"] == 20 && body["temperature"] == 0.6));
    }
}

#[tokio::test]
async fn a_setting_is_not_blamed_for_other_errors() {
    let (model, _) = serve(Api::OpenAi, |body| match body.get("temperature") {
        Some(_) => bad_request("temperature cannot be used with reasoning_effort"),
        None => bad_request("Provider returned error"),
    })
    .await;
    let model = with_settings(model, Some("low"), json!({"provider": {"sort": "price"}}));
    assert!(matches!(model.complete(&request()).await, Err(ModelError::Rejected(_))));
}
