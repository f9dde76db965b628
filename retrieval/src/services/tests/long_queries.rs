//! Queries that are too long for a service.

use serde_json::json;

use super::*;
use crate::sources::Sources;

/// Makes a question that follows this many different words of preamble.
fn question_after(count: usize) -> String {
    let letter = |number: usize| char::from(b'a' + (number % 26) as u8);
    let preamble = String::from_iter((0..count).map(|at| format!("qu{}{} ", letter(at / 26), letter(at))));
    format!("{preamble}and so on. Who rebuilt the Ulvay mill after 1901?")
}

/// Answers as any of the services, with one result where the format is JSON.
fn any_service() -> Loopback {
    Loopback::start(|call| {
        let page = own_url(call, "/mill");
        let hits = json!([{"url": page, "link": page}]);
        match &*call.path {
            "/mill" => Answer::new(200, "Keel rebuilt the mill."),
            "/api/query" => {
                Answer::new(200, "<feed><entry><id>urn:mill</id><summary>Keel.</summary></entry></feed>")
            }
            _ => Answer::json(json!({"results": hits, "organic": hits, "web": {"results": hits},
                "query": {"pages": {"7": {"title": "Mill", "extract": "Keel."}}}, "esearchresult": {"idlist": []}})),
        }
    })
}

fn sent(server: &Loopback) -> String {
    let call = server.calls().remove(0);
    let in_url = parameters(&call, ["q", "gsrsearch", "search_query", "term"]).concat();
    in_url + text(&call.body["q"]) + text(&call.body["query"])
}

#[tokio::test]
async fn a_long_query_keeps_its_question_within_each_limit_and_the_user_is_told() {
    for (kind, words, characters) in [
        (Kind::Brave, 50, 400),
        (Kind::Serper, 32, 400),
        (Kind::Searxng, 32, 400),
        (Kind::Tavily, usize::MAX, 400),
        (Kind::Wikipedia, usize::MAX, 300),
        (Kind::Arxiv, usize::MAX, 1004),
        (Kind::Pubmed, usize::MAX, 1000),
    ] {
        let server = any_service();
        let service = service_with(kind, &server, config(Path::new(""), CacheMode::Off, &[&server]));
        let filter = filter::parse(&[], &["ads.invalid".into()], None, None).unwrap();
        let mut sources = Sources::new(filter, service.web.clone());
        sources.register_limits(&service);
        let sources = sources.with(kind.profile().name, Arc::new(service));

        let found = sources.search(0, &question_after(300), 1).await.unwrap();
        let sent = sent(&server).to_lowercase();
        assert!(sent.split(' ').count() <= words && sent.chars().count() <= characters, "{sent}");
        assert!(["rebuilt", "ulvay", "mill", "1901"].iter().all(|word| sent.contains(word)), "{sent}");
        assert_eq!(sent.ends_with(" -site:ads.invalid"), kind.is_web_engine() && kind != Kind::Tavily);

        let warning = sources.query_warning(0, &question_after(300)).unwrap();
        assert!(warning.contains(kind.profile().name) && warning.contains("rebuilt"), "{warning}");
        let caveats = Vec::from_iter(found.into_iter().map(|document| document.caveat));
        assert_eq!(caveats, if kind == Kind::Pubmed { Vec::new() } else { vec![Some(warning)] });
    }
}

#[tokio::test]
async fn a_query_that_fits_is_sent_whole_whatever_its_script() {
    let russian = format!("{}?", ["мельница"; 40].join(" "));
    for (kind, query) in
        [(Kind::Brave, question_after(38)), (Kind::Brave, russian.clone()), (Kind::Tavily, russian)]
    {
        let server = any_service();
        let found = service(kind, &server).search(&SearchRequest::new(&query, 1)).await.unwrap();
        assert_eq!(sent(&server), query);
        assert!(!found[0].caveat.as_ref().unwrap().contains("shortened"));
    }
    let server = any_service();
    let found =
        service(Kind::Wikipedia, &server).search(&SearchRequest::new(question_after(20), 1)).await.unwrap();
    assert_eq!(sent(&server).split(" AND ").count(), 26);
    assert_eq!(found[0].caveat, None);
}
