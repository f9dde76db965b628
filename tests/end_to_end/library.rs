//! The library as a host program uses it.

use corrobora::{
    Corrobora, Document, ErrorKind, Event, RunStatus, SearchRequest, Source, SourceError, Status,
};
use corrobora_agents::testing::TOPIC_QUESTION;

use crate::server::Server;
use crate::site::{CORPUS, Site, site_and_server};

pub async fn host(site: &Site, server: &Server) -> Corrobora {
    let builder = Corrobora::builder().home(site.path("home")).corpus(site.path(CORPUS));
    builder.base_url(&server.url).model("scripted").k(2).build().await.unwrap()
}

#[tokio::test]
async fn runs_go_on_side_by_side_each_with_its_own_events() {
    let (site, server) = site_and_server();
    let corrobora = host(&site, &server).await;
    let mut watched = corrobora.ask(TOPIC_QUESTION);
    let other = tokio::spawn(corrobora.ask("What of topic9?"));
    let mut started = Vec::new();
    let mut returned = 0;
    while let Some(event) = watched.next_event().await {
        match event {
            Event::Started { run_id, .. } => started.push(run_id),
            Event::Returned { .. } => returned += 1,
            _ => {}
        }
    }
    let outcome = watched.await.unwrap();
    assert_eq!((started, returned), (vec![outcome.run_id.clone()], outcome.queries.len()));
    assert_eq!(corrobora.outcome(&outcome.run_id).await.unwrap(), outcome);
    assert_eq!(other.await.unwrap().unwrap().graph.evidence[0].title, "Topic9");
    assert_eq!(corrobora.ask("").await.unwrap_err().kind(), ErrorKind::Input);
}

#[tokio::test]
async fn a_dropped_run_is_left_to_resume() {
    let hanging = Server::hanging_if(|_, _| true);
    let site = Site::new();
    let corrobora = host(&site, &hanging).await;
    let mut run = corrobora.ask(TOPIC_QUESTION);
    while !matches!(run.next_event().await.unwrap(), Event::Started { .. }) {}
    drop(run);
    while corrobora.runs().await.unwrap()[0].status == RunStatus::Running {}

    assert_eq!(corrobora.runs().await.unwrap()[0].status, RunStatus::Interrupted);
    assert_eq!(host(&site, &Server::prompt()).await.resume("last").await.unwrap().status, Status::Complete);
}

#[tokio::test]
async fn a_host_has_its_own_source_searched_and_filtered() {
    struct Surveys;

    #[corrobora::async_trait]
    impl Source for Surveys {
        async fn search(&self, _: &SearchRequest) -> Result<Vec<Document>, SourceError> {
            let survey = |year: &str| {
                let mut survey = Document::new(format!("survey:{year}"), year, "The wall was measured.");
                survey.published = Some(year.into());
                survey
            };
            Ok(vec![survey("1990"), survey("2021")])
        }
    }

    let (site, server) = site_and_server();
    let builder = Corrobora::builder().home(site.path("home")).cache(corrobora::CacheMode::Frozen);
    let builder = builder.base_url(&server.url).model("scripted");
    let corrobora =
        builder.clone().source("surveys", Surveys).since("2020").max_tool_calls(1).build().await.unwrap();
    let outcome = corrobora.ask(TOPIC_QUESTION).await.unwrap();
    assert_eq!(outcome.graph.evidence.iter().map(|source| &*source.url).collect::<Vec<_>>(), ["survey:2021"]);

    // A program that lacks this source must not fall back on the default service.
    let error = builder.build().await.unwrap().resume("last").await.unwrap_err();
    assert!(error.to_string().contains("no search service called `surveys`"), "{error}");
}

#[tokio::test]
async fn one_run_may_have_its_own_sources_and_budget() {
    let (site, server) = site_and_server();
    site.write("notes/plan.md", "We will survey topic7 in July.");
    let corrobora = host(&site, &server).await;
    let own = corrobora.with(|settings| settings.corpus(site.path("notes")).max_tool_calls(1)).unwrap();
    let (narrow, default) = tokio::try_join!(own.ask(TOPIC_QUESTION), corrobora.ask(TOPIC_QUESTION)).unwrap();
    assert!(narrow.graph.evidence[0].url.ends_with("plan.md") && narrow.usage.tool_calls == 1);
    assert!(default.graph.evidence[0].title.starts_with("Topic") && default.usage.tool_calls > 1);
    assert_eq!(corrobora.run(&narrow.run_id).await.unwrap().status, RunStatus::Partial);
    assert_eq!(corrobora.with(|settings| settings.home("elsewhere")).unwrap_err().kind(), ErrorKind::Input);
}

#[tokio::test]
async fn a_submitted_run_outlasts_keep_runs_and_keeps_its_own_sources_under_any_handle() {
    let (site, server) = site_and_server();
    site.write("notes/plan.md", "We will survey topic7 in July.");
    let corrobora = host(&site, &server).await;
    let own = corrobora.with(|settings| settings.corpus(site.path("notes"))).unwrap();
    let waiting = own.submit(TOPIC_QUESTION).await.unwrap();
    let ended = corrobora.ask(TOPIC_QUESTION).await.unwrap().run_id;
    let without_retention = corrobora.with(|settings| settings.keep_runs(std::time::Duration::ZERO)).unwrap();
    without_retention.ask(TOPIC_QUESTION).await.unwrap();

    assert_eq!(corrobora.run(&ended).await.unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(corrobora.backlog().await.unwrap(), [&*waiting]);
    assert!(corrobora.resume(waiting).await.unwrap().graph.evidence[0].url.ends_with("plan.md"));
    assert!(corrobora.backlog().await.unwrap().is_empty());
}
