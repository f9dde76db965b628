//! Tests the fetcher and the cache against sites that each test starts on the loopback.

use std::io::Write;
use std::path::Path;

use futures::future::join_all;

use super::*;
use crate::Document;
use crate::testing::{Answer, Call, Loopback, pdf};

pub(crate) fn config(cache: &Path, mode: CacheMode, allowed: &[&Loopback]) -> WebConfig {
    WebConfig {
        cache: Cache { folder: cache.into(), mode, expiry: Duration::from_secs(3600) },
        contact: Some("ops@example.org".into()),
        allowed_hosts: allowed.iter().map(|site| site.url.parse().unwrap()).collect(),
        timeout: Duration::from_secs(30),
        page_spacing: Duration::ZERO,
        opens_results: true,
        jina: None,
    }
}

pub(crate) fn account(name: &str, site: &Loopback) -> Account {
    Account {
        name: name.into(),
        base: site.url.parse().unwrap(),
        key: Some("s3cret".into()),
        secrets: Vec::new(),
        remedy: "check THE_KEY".into(),
        requests_per_minute: None,
        concurrency: 8,
    }
}

fn uncached(allowed: &[&Loopback]) -> WebConfig {
    config(Path::new(""), CacheMode::Off, allowed)
}

fn web(config: WebConfig) -> Web {
    Web::new(Arc::default(), config)
}

/// Starts a site that has no robots.txt.
fn site(answer: impl Fn(&Call) -> Answer + Send + Sync + 'static) -> Loopback {
    Loopback::start(move |call| if call.path == "/robots.txt" { Answer::new(404, "") } else { answer(call) })
}

async fn text(web: &Web, url: &str) -> String {
    web.fetch(url).await.map_or_else(|error| format!("failed: {error}"), |page| page.text)
}

fn gzip(bytes: &[u8]) -> Answer {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    Answer::new(200, encoder.finish().unwrap()).header("content-encoding", "gzip")
}

#[tokio::test]
async fn a_pdf_is_known_by_its_content_behind_redirects_and_compression() {
    let site = site(|call| match &*call.path {
        "/old" => Answer::redirect("paper?id=7"),
        _ => gzip(&pdf(&[&[(72, 700, "It burned in 1901.")]])).header("content-type", "text/html"),
    });
    let paper = web(uncached(&[&site])).fetch(&site.at("/old")).await.unwrap();
    assert_eq!(paper.url, site.at("/paper?id=7"));
    assert_eq!((&*paper.text, paper.page), ("It burned in 1901.", Some(1)));
    let agent = format!("Corrobora/{} (ops@example.org)", env!("CARGO_PKG_VERSION"));
    assert!(site.calls().iter().all(|call| call.headers["user-agent"] == agent));
}

#[tokio::test]
async fn a_private_host_is_reached_only_if_allowed_however_the_url_leads_there() {
    let private = site(|_| Answer::new(200, "Secret."));
    let by_name = private.url.replace("127.0.0.1", "localhost");
    let targets = [private.at("/a"), format!("{by_name}/a")];
    let allowed = site(|call| Answer::redirect(&call.parameters["to"]));
    let to_robots = private.at("/robots.txt");
    let robots_redirector = Loopback::start(move |_| Answer::redirect(&to_robots));
    let web = web(uncached(&[&allowed, &robots_redirector]));

    let redirected = targets.clone().map(|target| allowed.at(&format!("/?to={target}")));
    for url in [targets.to_vec(), redirected.to_vec(), vec![robots_redirector.at("/a")]].concat() {
        let error = web.fetch(&url).await.unwrap_err();
        let advice = "is not a public address; to fetch it, give the setting `allow_host`";
        assert!(error.to_string().contains(advice) && !error.is_fatal(), "{url}: {error}");
    }
    assert!(text(&web, &allowed.at("/?to=file:///notes.md")).await.contains("not an http or https URL"));
    // The URL that the user types is trusted, but its redirects are not.
    assert!(web.fetch_for_user(&redirected[0]).await.is_err());
    assert!(private.calls().is_empty());
    assert_eq!(web.fetch_for_user(&targets[1]).await.unwrap().text, "Secret.");
    assert!(web.fetch(&targets[1]).await.is_err());
}

#[tokio::test]
async fn robots_txt_is_read_once_and_holds_at_each_redirect() {
    let site = Loopback::start(|call| match &*call.path {
        "/robots.txt" => Answer::new(200, "User-agent: *\nDisallow: /closed"),
        "/away" => Answer::redirect("/closed"),
        _ => Answer::new(200, "Open."),
    });
    let failing = Loopback::start(|_| Answer::new(500, ""));
    let web = web(uncached(&[&site, &failing]));
    assert_eq!(text(&web, &site.at("/open")).await, "Open.");
    let redirected = text(&web, &site.at("/away")).await;
    assert!(redirected.ends_with("/closed is closed to programs by its site's robots.txt"));
    assert_eq!(site.paths(), ["/robots.txt", "/open", "/away"]);

    assert!(text(&web, &failing.at("/a")).await.ends_with("/robots.txt answered 500"));
    assert_eq!(failing.paths(), ["/robots.txt"; 3]);
}

#[tokio::test]
async fn size_time_and_redirects_are_limited() {
    let bomb = gzip(&vec![b'x'; http::MAX_BYTES + 1]);
    let site = site(move |call| match &*call.path {
        "/bomb" => bomb.clone(),
        "/silent" => Answer::new(200, "").after(Duration::from_secs(3600)),
        "/loop" => Answer::redirect("/loop"),
        _ => Answer::new(403, "Keep out."),
    });
    let default_timeout = web(uncached(&[&site]));
    assert!(text(&default_timeout, &site.at("/bomb")).await.ends_with("sent more than 32 MB"));
    assert!(text(&default_timeout, &site.at("/loop")).await.ends_with("redirects more than 10 times"));
    assert!(text(&default_timeout, &site.at("/closed")).await.ends_with("/closed answered 403"));
    let config = WebConfig { timeout: Duration::from_millis(50), ..uncached(&[&site]) };
    let short_timeout = Web::new(default_timeout.state.clone(), config);
    assert!(text(&short_timeout, &site.at("/silent")).await.contains("did not answer within 50ms"));
}

#[tokio::test]
async fn callers_that_ask_at_once_share_one_fetch_even_with_no_cache() {
    let site = site(|_| Answer::new(200, "Shared."));
    let web = web(uncached(&[&site]));
    let urls: Vec<String> =
        (0..64).map(|caller| site.at(&format!("/page?utm_source={caller}#part{caller}"))).collect();
    // All 64 must have joined before the first is let through.
    let parser_permits =
        web.state.parser_permits.acquire_many(web.state.parser_permits.available_permits() as u32).await;
    let (texts, ()) = tokio::join!(biased; join_all(urls.iter().map(|url| text(&web, url))), async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        drop(parser_permits);
    });
    assert_eq!(texts, ["Shared."; 64]);
    assert_eq!(site.paths(), ["/robots.txt", "/page"]);
}

#[tokio::test]
async fn the_cache_expires_unless_it_is_kept_and_sends_nothing_when_frozen() {
    let site = site(|call| match (&*call.path, call.repeat) {
        ("/flaky", 0) => Answer::new(404, ""),
        (_, repeat) => Answer::new(200, format!("Edition {repeat}.")),
    });
    let folder = tempfile::tempdir().unwrap();
    let fetch = async |mode, expiry, path| {
        let mut config = config(folder.path(), mode, &[&site]);
        config.cache.expiry = Duration::from_secs(expiry);
        text(&web(config), &site.at(path)).await
    };
    use CacheMode::*;
    for (mode, expiry, edition) in [
        (On, 99, 0),
        (On, 99, 0),
        (Off, 99, 1),
        (On, 0, 2),
        (On, 99, 2),
        (Keep, 99, 2),
        (On, 0, 3),
        (Keep, 0, 2),
        (Frozen, 0, 2),
    ] {
        assert_eq!(fetch(mode, expiry, "/news").await, format!("Edition {edition}."), "{mode:?} {expiry}");
    }
    let sent = site.calls().len();
    assert!(fetch(Frozen, 99, "/new").await.contains("the cache is frozen"));
    assert_eq!(site.calls().len(), sent);

    assert!(fetch(On, 99, "/flaky").await.ends_with("answered 404"));
    assert_eq!(fetch(On, 99, "/flaky").await, "Edition 1.");
    assert_eq!(fetch(Frozen, 0, "/flaky").await, "Edition 1.");
    let not_allowed = web(config(folder.path(), On, &[]));
    assert!(text(&not_allowed, &site.at("/news")).await.contains("not a public address"));
}

#[tokio::test]
async fn jina_reads_public_pages_and_its_warnings_are_failures() {
    let jina = Loopback::start(|call| {
        let not_found = "Warning: Target URL returned error 404: Not Found\n\n";
        let warning = if call.path.ends_with("gone") { not_found } else { "" };
        Answer::new(200, format!("Title: Mill\n\nURL Source: x\n\n{warning}Markdown Content:\nIt burned."))
    });
    let private = site(|_| Answer::new(200, "Secret."));
    let web = web(WebConfig { jina: Some(account("jina", &jina)), ..uncached(&[]) });
    // Jina gets the name as a path, so nothing looks it up.
    let page = web.fetch("https://mill.invalid/fire?year=1901").await.unwrap();
    assert_eq!(page, Document::new("https://mill.invalid/fire?year=1901", "Mill", "It burned."));
    assert!(text(&web, "https://mill.invalid/gone").await.ends_with("returned error 404: Not Found"));
    for url in [private.url.clone(), private.url.replace("127.0.0.1", "localhost")] {
        assert!(text(&web, &url).await.contains("not a public address"));
    }
    assert_eq!(jina.paths(), ["/https://mill.invalid/fire", "/https://mill.invalid/gone"]);
    assert_eq!(jina.calls()[0].headers["authorization"], "Bearer s3cret");
}
