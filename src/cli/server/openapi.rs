//! The OpenAPI document. Its schemas are generated from the types that the routes take and return.

use corrobora::Document;
use serde_json::{Value, json};

use super::queue::RunView;
use super::routes::DEFAULT_LIST_LIMIT;
use super::trainings::{ListedTraining, Training};
use crate::cli::http::ApiError;
use crate::cli::request::{AskRequest, schema_of, schema_settings};

pub fn document() -> Value {
    let mut settings = schema_settings().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    let mut generator = settings.into_generator();
    generator.subschema_for::<(RunView, Document, Training)>();
    let mut schemas = Value::from(generator.take_definitions(true));
    // Generated clients name their types after the components, so `Asking` and `Refusal` must keep their names.
    schemas["Asking"] = schema_of::<AskRequest>();
    let description = "Routes, fields and kinds of event are added to, never changed.";
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Corrobora", "version": "1", "description": description},
        "security": [{"token": []}],
        "paths": paths(),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": json_response("What is wrong, and what to do.", schema_of::<ApiError>())},
            "schemas": schemas,
        },
    })
}

fn paths() -> Value {
    let string = json!({"type": "string"});
    let id = json!([{"name": "id", "in": "path", "required": true, "schema": string}]);
    let error = json!({"$ref": "#/components/responses/Refusal"});
    let limit = json!({"type": "integer", "minimum": 0, "default": DEFAULT_LIST_LIMIT});
    let format = json!({"enum": ["md", "html", "json", "dot"], "default": "md"});
    let object_with = |key: &str| json!({"type": "object", "required": [key], "properties": {key: string}});
    let array_of = |name| json!({"type": "array", "items": component(name)});

    let mut paths = json!({});
    paths["/api/runs"]["post"] = json!({
        "operationId": "ask",
        "summary": "Queue a question",
        "requestBody": {"required": true, "content": {"application/json": {"schema": component("Asking")}}},
        "responses": {
            "202": json_response("The run is stored, and survives a restart.", object_with("run_id")),
            "429": error,
        },
    });
    paths["/api/runs"]["get"] = json!({
        "operationId": "listRuns",
        "summary": "List runs, newest first",
        "parameters": [{"name": "limit", "in": "query", "schema": limit}],
        "responses": {"200": json_response("The runs.", array_of("Summary"))},
    });
    paths["/api/runs/{id}"]["get"] = json!({
        "operationId": "getRun",
        "summary": "Get a run's answer, or its status if it has none",
        "responses": {"200": json_response("The run.", component("Run"))},
    });
    paths["/api/runs/{id}"]["delete"] = json!({
        "operationId": "cancelRun",
        "summary": "Stop searching, and write the best answer so far",
        "responses": {
            "200": json_response("The run has ended.", component("Run")),
            "202": json_response("The run is stopping.", component("Summary")),
        },
    });
    paths["/api/runs/{id}/events"]["get"] = json!({
        "operationId": "watchRun",
        "summary": "Stream a run's events",
        "parameters": [{"name": "Last-Event-ID", "in": "header", "schema": string}],
        "responses": {
            "200": {
                "description": "Each event's data is a JSON object with a `type`. The last is `ended`, with the `run`.",
                "content": {"text/event-stream": {"schema": string}},
            },
            "204": {"description": "The client already has the last event."},
        },
    });
    paths["/api/runs/{id}/passages"]["get"] = json!({
        "operationId": "getPassages",
        "summary": "Get the texts that a source's quotes were cut from",
        "parameters": [{"name": "url", "in": "query", "required": true, "schema": string}],
        "responses": {"200": json_response("The journal's texts, longest first. Nothing is fetched.", array_of("Passage"))},
    });
    let files =
        json!({"text/markdown": {}, "text/html": {}, "application/json": {}, "text/vnd.graphviz": {}});
    paths["/api/runs/{id}/export"]["get"] = json!({
        "operationId": "exportRun",
        "summary": "Get an answer as a file",
        "parameters": [{"name": "format", "in": "query", "schema": format}],
        "responses": {"200": {"description": "The file.", "content": files}},
    });
    paths["/api/trainings"]["get"] = json!({
        "operationId": "listTrainings",
        "summary": "List the trainings that the server was started with",
        "responses": {"200": json_response("The trainings.", schema_of::<Vec<ListedTraining>>())},
    });
    paths["/api/trainings/{id}"]["get"] = json!({
        "operationId": "getTraining",
        "summary": "Get a training's curves, and the latest rubrics of the questions that contain some text",
        "parameters": [{"name": "question", "in": "query", "schema": string}],
        "responses": {"200": json_response("The training.", component("Training"))},
    });
    let metrics = json!({"application/openmetrics-text": {"schema": string}});
    paths["/metrics"]["get"] = json!({
        "operationId": "metrics",
        "summary": "Get Prometheus's metrics",
        "responses": {"200": {"description": "The metrics since the server started.", "content": metrics}},
    });
    for (path, item) in paths.as_object_mut().expect("it is an object") {
        for operation in item.as_object_mut().expect("it is an object").values_mut() {
            operation["responses"]["default"] = error.clone();
        }
        if path.contains("{id}") {
            item["parameters"] = id.clone();
        }
    }
    // This route needs no token, and never fails.
    paths["/health"]["get"] = json!({
        "operationId": "health",
        "summary": "Check that the server is up",
        "security": [],
        "responses": {"200": json_response("The server is up.", object_with("status"))},
    });
    paths
}

fn component(name: &str) -> Value {
    json!({"$ref": format!("#/components/schemas/{name}")})
}

fn json_response(description: &str, schema: Value) -> Value {
    json!({"description": description, "content": {"application/json": {"schema": schema}}})
}
