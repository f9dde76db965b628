//! Serves the web page's files, which are built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Since this requires Trusted Types and allows no policy for them, the browser refuses to turn any string into markup.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($content_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/page/", $name), $content_type, include_str!(concat!("page/", $name)))),+),+]
    };
}

pub fn routes() -> Router {
    let files = files! {
        "text/css; charset=utf-8": "style.css";
        "image/svg+xml": "icon.svg";
        "text/javascript; charset=utf-8": "main.js", "api.js", "dom.js", "ask.js", "history.js", "run.js", "progress.js",
            "answer.js", "graph.js", "searchers.js", "source.js", "training.js";
    };
    let index = ("/", "text/html; charset=utf-8", include_str!("page/index.html"));
    let mut routes = Router::new();
    for (path, content_type, text) in files.into_iter().chain([index]) {
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
        ];
        routes = routes.route(path, get((headers, text)));
    }
    routes
}
