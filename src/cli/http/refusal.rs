//! A request's error, as `{"error": …}`.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use corrobora::{Error, ErrorKind};
use serde_json::json;

const RETRY_SECONDS: &str = "5";

pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad(message: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Input => Self::bad(error),
            _ => Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, RETRY_SECONDS)),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        (self.0, AppendHeaders(advice), Json(json!({"error": self.1}))).into_response()
    }
}
