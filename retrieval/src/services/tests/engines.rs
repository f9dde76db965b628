//! The web engines.

use serde_json::json;

use super::*;

const WITH_SITES: &str = "When did the Ulvay water-mill burn? site:mills.invalid -site:ads.mills.invalid";
const HIT: &str = "https://mills.invalid/a|Mill & race|It burned in 1901.|2021-05-06";

/// Returns what the client finds in `reply`, and the request that it made.
async fn exchange(kind: Kind, reply: Value) -> (Vec<String>, Call) {
    let server = Loopback::start(move |_| Answer::json(reply.clone()));
    (found(&service(kind, &server), &filtered_question()).await, server.calls().remove(0))
}

#[tokio::test]
async fn searxng_results_are_filtered_locally_and_its_query_syntax_is_stripped() {
    let results = json!([
        {"url": "https://other.invalid/", "title": "Elsewhere", "content": "No."},
        {"url": "https://mills.invalid/old", "title": "Old", "content": "No.", "publishedDate": "2019-01-01T00:00:00"},
        {"url": "javascript:alert(1)", "title": "Not a page"},
        {"url": "https://mills.invalid/a", "title": "Mill &amp; race", "content": "It <b>burned</b> in 1901.", "publishedDate": "2021-05-06T00:00:00"},
        {"url": "https://mills.invalid/a?utm_source=x", "title": null, "content": "The same page.", "publishedDate": null},
    ]);
    let reply = json!({"results": results, "unresponsive_engines": [["bing", "timeout"]]});
    let (hits, call) = exchange(Kind::Searxng, reply).await;
    assert_eq!((hits, &*call.path), (vec![HIT.into()], "/search"));
    assert_eq!(parameters(&call, ["q", "format"]), [WITH_SITES, "json"]);

    let server = Loopback::start(|_| Answer::json(json!({"results": []})));
    found(&service(Kind::Searxng, &server), &SearchRequest::new("!!g mill :fr", 1)).await;
    assert_eq!(server.calls()[0].parameters["q"], "g mill fr");
}

#[tokio::test]
async fn serper() {
    let organic = json!([{"link": "https://mills.invalid/a", "title": "Mill & race", "snippet": "It burned in 1901.", "date": "May 6, 2021"}]);
    let (hits, call) = exchange(Kind::Serper, json!({"organic": organic})).await;
    assert_eq!((hits, call.headers["x-api-key"].as_bytes()), (vec![HIT.into()], &b"s3cret"[..]));
    let dates = "cdr:1,cd_min:3/1/2020,cd_max:12/31/2024";
    assert_eq!(call.body, json!({"q": WITH_SITES, "num": 10, "tbs": dates}));
}

#[tokio::test]
async fn brave() {
    let results = json!([{"url": "https://mills.invalid/a", "title": "Mill &amp; race", "description": "It burned in 1901.", "page_age": "2021-05-06T10:00:00"}]);
    let (hits, call) = exchange(Kind::Brave, json!({"web": {"results": results}})).await;
    assert_eq!((hits, &*call.path), (vec![HIT.into()], "/res/v1/web/search"));
    assert_eq!(call.headers["x-subscription-token"], "s3cret");
    assert_eq!(parameters(&call, ["q", "count", "text_decorations"]), [WITH_SITES, "2", "false"]);
    assert_eq!(call.parameters["freshness"], "2020-03-01to2024-12-31");
}

#[tokio::test]
async fn tavily() {
    let results = json!([{"url": "https://mills.invalid/a", "title": "Mill & race", "content": "It burned in 1901.", "published_date": "Thu, 06 May 2021 10:00:00 GMT", "raw_content": null}]);
    let (hits, call) = exchange(Kind::Tavily, json!({"results": results})).await;
    assert_eq!((hits, call.headers["authorization"].as_bytes()), (vec![HIT.into()], &b"Bearer s3cret"[..]));
    let sent = json!({"query": question().query, "max_results": 2, "search_depth": "basic", "include_domains": ["mills.invalid"],
        "exclude_domains": ["ads.mills.invalid"], "start_date": "2020-03-01", "end_date": "2024-12-31", "include_published_date": true});
    assert_eq!(call.body, sent);
}

#[tokio::test]
async fn pages_are_quoted_in_place_of_snippets_and_a_kept_search_never_changes() {
    let long =
        format!("{}\n\nThe Ulvay water-mill did burn in 1901.", "Sheep graze on the hill. ".repeat(400));
    let server = Loopback::start(move |call| {
        let hit = |path| json!({"url": own_url(call, path), "content": "A … snippet."});
        match (&*call.path, call.repeat) {
            ("/search", _) => Answer::json(json!({"results": [hit("/moved"), hit("/long"), hit("/flaky")]})),
            ("/moved", _) => Answer::redirect("/long"),
            ("/long", _) => Answer::new(200, long.clone()),
            ("/flaky", 1) => Answer::new(200, "The page of the snippet."),
            _ => Answer::new(404, ""),
        }
    });
    let folder = tempfile::tempdir().unwrap();
    let search = async |mode| {
        let service = service_with(Kind::Searxng, &server, config(folder.path(), mode, &[&server]));
        service.search(&SearchRequest { limit: 5, ..question() }).await.unwrap()
    };
    let first = search(CacheMode::Keep).await;
    let [page, snippet] = &first[..] else { panic!("{first:?}") };
    assert_eq!(page.url, server.at("/long"));
    assert!(page.is_excerpt && page.text.ends_with("burn in 1901.") && page.text.len() < 2400);
    assert_eq!(snippet.text, "A … snippet.");
    assert!(snippet.caveat.as_ref().unwrap().ends_with("/flaky answered 404"));

    assert_eq!(search(CacheMode::On).await[1].text, "The page of the snippet.");
    assert_eq!([search(CacheMode::Keep).await, search(CacheMode::Frozen).await], [first.clone(), first]);
}

#[tokio::test]
async fn an_excerpt_from_far_down_a_table_is_found_by_its_column_and_has_its_header() {
    let rows = String::from_iter((0..600).map(|n| format!("<tr><td>Pier P{n}<td>{}", 20_000 + n)));
    let page = format!("<!doctype html><table><tr><th>Pier<th>Passengers a day{rows}</table>");
    let server = Loopback::start(move |call| match &*call.path {
        "/search" => Answer::json(json!({"results": [{"url": own_url(call, "/piers")}]})),
        "/piers" => Answer::new(200, page.clone()),
        _ => Answer::new(404, ""),
    });
    let service = service_with(Kind::Searxng, &server, config(Path::new(""), CacheMode::Off, &[&server]));
    let request = SearchRequest::new("Which has 20555 passengers a day?", 1);
    let excerpt = service.search(&request).await.unwrap().remove(0);
    assert!(excerpt.is_excerpt && excerpt.text.contains("Pier P555 | 20555"), "{}", excerpt.text);
    assert_eq!(excerpt.table_header_at(0), Some("Pier | Passengers a day"));
}

#[tokio::test]
async fn a_result_is_dated_by_its_age_or_more_exactly_by_its_page() {
    let server = Loopback::start(|call| match &*call.path {
        "/search" => Answer::json(json!({"organic": [
            {"link": own_url(call, "/a"), "date": "2020"}, {"link": own_url(call, "/b"), "date": "2 days ago"}]})),
        "/a" => Answer::new(200, "<!doctype html><meta name=date content=2020-05-06><p>The mill burned."),
        "/b" => Answer::new(200, "The mill burned."),
        _ => Answer::new(404, ""),
    });
    let service = service_with(Kind::Serper, &server, config(Path::new(""), CacheMode::Off, &[&server]));
    let filter = filter::parse(&[], &[], Some("2020-03"), None).unwrap();
    let two_days_ago = || Some((chrono::Utc::now() - chrono::TimeDelta::days(2)).date_naive().to_string());
    let before = two_days_ago();
    let pages = service.search(&SearchRequest { filter, ..question() }).await.unwrap();
    assert_eq!(pages[0].published.as_deref(), Some("2020-05-06"));
    assert!([before, two_days_ago()].contains(&pages[1].published));
}
