//! Tests how each service reports an empty result, and how it reports a failure.

use futures::future::join_all;

use super::Kind::*;
use super::*;

const EMPTY: [(Kind, &str); 10] = [
    (Wikipedia, r#"{"batchcomplete": ""}"#),
    (Searxng, r#"{"results": [], "unresponsive_engines": []}"#),
    (Serper, r#"{"searchParameters": {}, "organic": []}"#),
    (Brave, r#"{"type": "search", "query": {"original": "mill"}}"#),
    (Tavily, r#"{"query": "mill"}"#),
    (SemanticScholar, r#"{"total": 0, "offset": 0}"#),
    (SemanticScholarSnippets, r#"{"data": []}"#),
    (Arxiv, "<feed xmlns:opensearch='os'><opensearch:totalResults>0</opensearch:totalResults></feed>"),
    (Pubmed, r#"{"esearchresult": {"count": "0", "idlist": []}}"#),
    (SearchR1, r#"{"result": [[]]}"#),
];

/// Searches twice with the cache on. Returns the first result, and the count of requests after each search.
async fn search_twice(
    kind: Kind,
    answer: impl Fn(&Call) -> Answer + Send + Sync + 'static,
) -> (SearchResult, usize, usize) {
    let server = Loopback::start(answer);
    let folder = tempfile::tempdir().unwrap();
    let service = service_with(kind, &server, config(folder.path(), CacheMode::On, &[]));
    let request = SearchRequest::new("mill", 2);
    let first = service.search(&request).await;
    let requests = server.calls().len();
    assert_eq!(service.search(&request).await, first);
    (first, requests, server.calls().len())
}

#[tokio::test]
async fn finding_nothing_is_a_result_and_is_cached() {
    for (kind, body) in EMPTY {
        assert_eq!(
            search_twice(kind, move |_| Answer::new(200, body)).await,
            (Ok(Vec::new()), 1, 1),
            "{kind:?}"
        );
    }
}

#[tokio::test]
async fn a_failure_is_retried_and_never_cached_even_under_status_200() {
    let quirks = [
        (Wikipedia, 200, r#"{"error": {"code": "internal", "info": "Search is busy"}}"#, "Search is busy"),
        (Searxng, 200, r#"{"results": [], "unresponsive_engines": [["bing", "timeout"]]}"#, "bing"),
        (Pubmed, 200, r#"{"esearchresult": {"ERROR": "Backend failed"}}"#, "Backend failed"),
        (Pubmed, 200, "{\"esearchresult\": {\"ERROR\": \"Broken\nJSON\"}}", "Broken JSON"),
        (SearchR1, 500, "Internal Server Error", "answered 500: Internal Server Error"),
    ];
    let general = EMPTY.iter().flat_map(|&(kind, _)| {
        [(kind, 200, "<html><p>Sign in</p></html>", "Sign in"), (kind, 200, "{}", "no usable result")]
    });
    let check = async |(kind, status, body, cause): (Kind, u16, &'static str, &str)| {
        let (first, tries, in_all) = search_twice(kind, move |_| Answer::new(status, body)).await;
        let error = first.unwrap_err();
        assert!(error.to_string().contains(cause) && !error.is_fatal(), "{kind:?}: {error}");
        assert_eq!((tries, in_all), (3, 6), "{kind:?}");
    };
    join_all(quirks.into_iter().chain(general).map(check)).await;
}

#[tokio::test]
async fn a_bad_key_or_spent_quota_is_a_fatal_error_that_names_the_setting_and_hides_the_key() {
    let month_spent =
        Answer::new(429, "{}").header("x-ratelimit-limit", "1, 2000").header("x-ratelimit-remaining", "1, 0");
    let bad_token = r#"{"error": {"code": "SUBSCRIPTION_TOKEN_INVALID", "detail": "Bad token"}}"#;
    let no_credits = r#"{"message": "Not enough credits", "statusCode": 400}"#;
    for (kind, answer, cause) in [
        (Searxng, Answer::new(403, "Forbidden"), "search.formats"),
        (Serper, Answer::new(403, r#"{"message": "Unauthorized.", "statusCode": 403}"#), "Unauthorized."),
        (Serper, Answer::new(400, no_credits), "Not enough credits"),
        (Brave, Answer::new(422, bad_token), "Bad token"),
        (Brave, Answer::new(429, r#"{"error": {"code": "QUOTA_LIMITED", "detail": "Quota"}}"#), "Quota"),
        (Brave, month_spent, "429"),
        (Tavily, Answer::new(401, r#"{"detail": {"error": "Bad key s3cret"}}"#), "Bad key [key]"),
        (Tavily, Answer::new(432, r#"{"detail": {"error": "Plan limit"}}"#), "Plan limit"),
        (SemanticScholar, Answer::new(403, r#"{"message": "Forbidden"}"#), "Forbidden"),
        (Pubmed, Answer::new(400, r#"{"error": "API key invalid", "api-key": "s3cret"}"#), "API key invalid"),
    ] {
        let (first, tries, _) = search_twice(kind, move |_| answer.clone()).await;
        let error = first.unwrap_err();
        let name = kind.profile().name;
        let message = error.to_string();
        assert!(error.is_fatal() && tries == 1 && !message.contains("s3cret"), "{message}");
        assert!(
            message.starts_with(name) && message.contains(cause) && message.ends_with("check THE_KEY"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_bad_query_is_not_retried_and_a_key_follows_no_redirect() {
    let elsewhere = Loopback::start(|_| Answer::new(200, ""));
    let error_feed = "<feed><entry><id>http://arxiv.org/api/errors#x</id><title>Error</title><summary>bad id</summary></entry></feed>";
    let too_long = r#"{"error": {"code": "VALIDATION", "detail": "Too long"}}"#;
    for (kind, answer, message) in [
        (Arxiv, Answer::new(200, error_feed), "arxiv rejected the query: bad id"),
        (Brave, Answer::new(422, too_long), "brave answered 422: Too long"),
        (Brave, Answer::redirect(&elsewhere.url), "brave answered 302"),
    ] {
        assert_eq!(search_twice(kind, move |_| answer.clone()).await, (Err(SourceError::new(message)), 1, 2));
    }
    assert!(elsewhere.calls().is_empty());
}

#[tokio::test]
async fn throttling_is_waited_out() {
    let check = async |(kind, body): (Kind, &'static str)| {
        let throttled = match kind {
            // A monthly limit of zero is no limit.
            Brave => Answer::new(429, "{}")
                .header("x-ratelimit-limit", "50, 0")
                .header("x-ratelimit-remaining", "0, 0")
                .header("x-ratelimit-reset", "1, 99999"),
            _ => Answer::new(429, "<html>Slow down</html>").header("retry-after", "1"),
        };
        let answer =
            move |call: &Call| if call.repeat < 2 { throttled.clone() } else { Answer::new(200, body) };
        assert_eq!(search_twice(kind, answer).await, (Ok(Vec::new()), 3, 3), "{kind:?}");
    };
    join_all(EMPTY.map(check)).await;
}
