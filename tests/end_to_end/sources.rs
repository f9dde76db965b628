//! Documents and the web, from the command line.

use corrobora_agents::testing::{TOPIC_QUESTION, topics};
use corrobora_retrieval::testing::{Answer, Call, Loopback, pdf};
use serde_json::{Value, json};

use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, WithFlags, array, assert_contains, column};

const FACT: &str = "The wall of topic7 was measured in May.";

/// Starts a SearXNG server. Every search lists these paths on the same server, and `page` serves them.
fn engine(paths: &'static [&str], page: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |call| {
        let host = call.headers["host"].to_str().unwrap();
        let hit = |path| json!({"url": format!("http://{host}{path}"), "title": "Walls", "content": "A wall … was measured."});
        match &*call.path {
            "/search" => Answer::json(json!({"results": paths.iter().map(hit).collect::<Vec<_>>()})),
            "/robots.txt" => Answer::new(404, ""),
            _ => page(call),
        }
    })
}

fn searxng(engine: &Loopback) -> String {
    format!("searxng={}", engine.url)
}

/// Returns a site whose page fetches are not rate limited, and a model server.
fn site_and_server() -> (Site, Server) {
    let site = Site::new();
    site.configure("page_spacing = 0");
    (site, Server::prompt())
}

fn evidence(outcome: &Value) -> &[Value] {
    array(&outcome["graph"]["evidence"])
}

#[test]
fn a_pdf_is_cited_by_page_and_broken_files_beside_it_are_named() {
    let (site, server) = site_and_server();
    let paper = pdf(&[&[], &[(72, 700, FACT)], &[(72, 700, "Sheep graze.")]]);
    site.write_bytes("papers/survey", &paper);
    site.write_bytes("papers/cut.pdf", &paper[..300]);
    site.write_bytes("papers/scan.PDF", &pdf(&[&[]]));
    let ask = || site.command(&["ask", TOPIC_QUESTION, "--corpus", "papers", "-k", "1"]).with_model(&server);

    let outcome = ask().json();
    assert_eq!(evidence(&outcome)[0]["quotes"][0], FACT);
    assert_eq!(evidence(&outcome)[0]["pages"][0], 2);
    let warnings = outcome["warnings"].to_string();
    assert_contains(&warnings, &["cut.pdf: it is cut short", "scan.PDF: it has no text"]);
    assert!(ask().text().contains(&format!("> {FACT} (p. 2)")));

    let cited = evidence(&outcome)[0]["url"].as_str().unwrap();
    assert_eq!(site.command(&["read", cited]).text(), format!("\n\u{c}\n{FACT}\n\u{c}\nSheep graze.\n"));
    site.command(&["read", "papers/scan.PDF"]).assert_fails(2, &["no text"]);
}

#[test]
fn sixty_four_searchers_cause_one_fetch_and_a_frozen_cache_repeats_the_run() {
    let (site, server) = site_and_server();
    let engine = engine(&["/wall"], |_| Answer::page("Walls", &topics()[7].text));
    let flags = ["-k", "64", "--allow-host", &engine.url, "--cache"];
    let ask = |cache| site.ask_the_web(&server, &searxng(&engine), &flags).arg(cache).json();

    let outcome = ask("keep");
    assert!(outcome["usage"]["tool_calls"].as_u64().unwrap() >= 128);
    let fetched: Vec<String> = engine.paths().into_iter().filter(|path| path != "/search").collect();
    assert_eq!(fetched, ["/robots.txt", "/wall"]);
    let page = site.command(&["read", &engine.at("/wall"), "--cache", "off"]).text();
    let quotes = evidence(&outcome)[0]["quotes"].as_array().unwrap();
    assert!(!quotes.is_empty() && quotes.iter().all(|quote| page.contains(quote.as_str().unwrap())));

    let sent = engine.calls().len();
    assert_eq!((&ask("frozen")["graph"], engine.calls().len()), (&outcome["graph"], sent));
}

#[test]
fn one_page_under_several_addresses_is_one_source() {
    let (site, server) = site_and_server();
    let engine = engine(&["/short", "/wall?utm_source=feed", "/wall#history"], |call| match &*call.path {
        "/short" => Answer::redirect("/wall"),
        _ => Answer::page("Walls", FACT),
    });
    let outcome = site.ask_the_web(&server, &searxng(&engine), &["--allow-host", "127.0.0.1"]).json();
    let source = json!({"id": "E1", "url": engine.at("/wall"), "title": "Walls", "quotes": [FACT]});
    assert_eq!(evidence(&outcome), [source]);
}

#[test]
fn the_last_fact_of_a_two_megabyte_page_is_found() {
    let (site, server) = site_and_server();
    let filler: String = (0..14_000).map(|day| format!("On day {day} the sheep grazed on the hill above the bay, and the shepherd, who had little else to do, counted the boats as they came in.\n\n")).collect();
    let engine = engine(&["/diary"], move |_| Answer::page("Diary", &format!("{filler}{FACT}")));
    let outcome =
        site.ask_the_web(&server, &searxng(&engine), &["-k", "1", "--allow-host", "127.0.0.1"]).json();
    assert!(evidence(&outcome)[0]["quotes"].as_array().unwrap().contains(&json!(FACT)), "{outcome}");
    let largest = server.calls().iter().map(|call| call.body["messages"].to_string().len()).max().unwrap();
    assert!(largest < 4096 * 4);
}

#[test]
fn a_result_on_a_private_host_is_not_fetched_and_the_user_is_told() {
    let (site, server) = site_and_server();
    let engine = engine(&["/wall"], |_| Answer::page("Walls", FACT));
    let outcome = site.ask_the_web(&server, &searxng(&engine), &[]).json();
    assert!(engine.paths().iter().all(|path| path == "/search"));
    assert_contains(&outcome["warnings"].to_string(), &["snippet", "127.0.0.1:"]);
    assert_contains(&site.command(&["show", "last"]).text(), &["--allow-host 127.0.0.1:"]);
}

#[test]
fn wikipedia_is_the_default_and_a_corpus_alone_sends_nothing() {
    let (site, server) = site_and_server();
    let wiki = Loopback::start(|_| {
        Answer::json(json!({"query": {"pages": {"1": {"title": "Wall", "extract": FACT}}}}))
    });
    let table = format!("[services.wikipedia]\nurl = '{}'\nrequests_per_minute = 60000", wiki.url);
    site.configure(&format!("search = 'wikipedia'\n{table}"));
    site.ask(&server, &["--cache", "on"]).json();
    assert!(wiki.calls().is_empty());

    site.configure(&table);
    let outcome = site.command(&["ask", TOPIC_QUESTION, "--cache", "on"]).with_model(&server).json();
    assert_eq!(evidence(&outcome)[0]["url"], wiki.at("/wiki/Wall"));
    let search = site.command(&["search", "topic7", "--corpus", CORPUS, "--search", "Wikipedia"]);
    let both = search.with(&["--cache", "on"]).json();
    assert_eq!([&both[0]["title"], &both[1]["title"]], ["Topic7", "Wall"]);
}

#[test]
fn a_bad_key_stops_the_run_by_name_and_it_resumes_with_a_good_one() {
    let (site, server) = site_and_server();
    let serper = Loopback::start(|call| match call.headers["x-api-key"].to_str().unwrap() {
        "good-key" => Answer::json(
            json!({"organic": [{"link": "https://walls.invalid/", "title": "Walls", "snippet": FACT}]}),
        ),
        key => Answer::new(403, format!("{key} is not known")),
    });
    site.configure("open_results = false");
    let ask = || site.ask_the_web(&server, &format!("serper={}", serper.url), &["-k", "16", "--quiet"]);
    ask().env_remove("SERPER_API_KEY").assert_fails(2, &["export it as SERPER_API_KEY"]);

    let error = ask().env("SERPER_API_KEY", "wrong-key").error(1);
    assert_contains(&error, &["serper answered 403: [key] is not known; check SERPER_API_KEY", "resume"]);
    assert!(serper.calls().len() < 16);
    let outcome =
        site.command(&["resume", "last", "--max-tool-calls", "20"]).env("SERPER_API_KEY", "good-key").json();
    assert_eq!(evidence(&outcome)[0]["quotes"], json!([FACT]));
}

#[test]
fn a_date_filter_leaves_out_a_page_whose_date_is_not_known() {
    let (site, _) = site_and_server();
    let engine = engine(&["/dated", "/undated", "/later"], |call| {
        let head = match &*call.path {
            "/dated" => "<meta property='article:published_time' content='2019-05-01T09:00:00Z'>",
            "/later" => "<meta property='article:published_time' content='2023-05-01T09:00:00Z'>",
            _ => "",
        };
        let page = format!(
            "<!DOCTYPE html><html><head><title>Walls</title>{head}</head><body><article><p>{FACT}</p></article></body></html>"
        );
        Answer::new(200, page).header("content-type", "text/html")
    });
    let mut search = site.command(&["search", "wall", "--search", &searxng(&engine), "--until", "2020"]);
    let found = search.args(["--allow-host", "127.0.0.1", "--cache", "off"]).json();
    assert_eq!(column(array(&found), "url"), json!([engine.at("/dated")]));
}

#[test]
fn a_pdf_page_whose_stream_is_damaged_is_named() {
    let (site, _) = site_and_server();
    let pages: [&[_]; 3] = [&[(72, 700, FACT)], &[(72, 700, "Sheep graze.")], &[(72, 700, "Oats grow.")]];
    // The second page's stream now claims to be compressed. Its length stays, and so do the offsets.
    let whole = String::from_utf8(pdf(&pages)).unwrap();
    let at = whole.find("(Sheep").unwrap();
    let start = whole[..at].rfind("<< /Length").unwrap();
    let end = at + whole[at..].find("\nendstream").unwrap();
    let head = "<< /Length 13 /Filter /FlateDecode >>\nstream\n";
    let damaged =
        format!("{}{head}{}{}", &whole[..start], "x".repeat(end - start - head.len()), &whole[end..]);
    site.write("survey.pdf", &damaged);
    let read = site.command(&["read", "survey.pdf"]).json();
    assert_eq!(read["caveat"], "text is missing from page 2, where the file is damaged");
    assert!(read["text"].as_str().unwrap().contains("Oats grow."));
}
