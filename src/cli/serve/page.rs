//! The page's files, built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// With Trusted Types and no policy, the browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: $($name:literal),+;)+) => {
        [$($((concat!("/page/", $name), $kind, include_str!(concat!("page/", $name)))),+),+]
    };
}

pub fn routes() -> Router {
    let files = files! {
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "main.js", "api.js", "dom.js", "ask.js", "history.js", "run.js", "progress.js",
            "answer.js", "graph.js", "searchers.js", "source.js", "training.js";
    };
    let front = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    files.into_iter().chain([front]).fold(Router::new(), |routes, (path, kind, text)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
        ];
        routes.route(path, get((headers, text)))
    })
}
