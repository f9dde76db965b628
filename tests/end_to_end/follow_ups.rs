//! Questions that start from an earlier run's graph, and the texts behind their quotes.

use corrobora::{Approach, ErrorKind, Event};
use corrobora_agents::testing::TOPIC_QUESTION;
use serde_json::json;

use crate::library::host;
use crate::server::Server;
use crate::site::{Finish, Site, assert_contains};

/// Starts a model that restates every follow-up as this question.
pub fn restating(question: &'static str) -> Server {
    Server::replying_to("restate", json!({"question": question}))
}

#[tokio::test]
async fn a_follow_up_keeps_the_earlier_ids_and_outlives_the_earlier_run() {
    let site = Site::new();
    let server = restating("What of topic42?");
    let corrobora = host(&site, &server).await;
    let first = corrobora.ask(TOPIC_QUESTION).await.unwrap();
    let mut run = corrobora.following("last").await.unwrap().ask("And the next?");
    let mut graphs = Vec::new();
    while let Some(event) = run.next_event().await {
        if let Event::Graphed { graph, .. } = event {
            graphs.push(graph);
        }
    }
    let second = run.await.unwrap();
    assert_eq!((graphs.first(), graphs.last()), (Some(&first.graph), Some(&second.graph)));
    assert_eq!((&*second.question, &*second.queries[0].text), ("And the next?", "What of topic42?"));
    assert_eq!(second.follows.as_ref(), Some(&first.run_id));
    assert!(first.graph.evidence.iter().zip(&second.graph.evidence).all(|(old, new)| old.url == new.url));
    assert_eq!(second.graph.evidence[first.graph.evidence.len()].title, "Topic42");
    let mut prompts = server.calls().into_iter().map(|call| call.body.to_string());
    let restatement = prompts.find(|prompt| prompt.contains("And the next?")).unwrap();
    assert_contains(&restatement, &[TOPIC_QUESTION, &first.answer.short]);

    for source in &second.graph.evidence {
        let passages = corrobora.passages(&second.run_id, &source.url).await.unwrap();
        assert!(passages.len() == 1 && source.quotes.iter().all(|quote| passages[0].text.contains(quote)));
    }
    corrobora.delete(&first.run_id).await.unwrap();
    assert_eq!(corrobora.replay(&second.run_id).await.unwrap(), second);
    assert!(corrobora.passages(&second.run_id, &first.graph.evidence[0].url).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_follow_up_that_cannot_be_made_as_asked_is_refused_or_fails() {
    let site = Site::new();
    let server = restating(" ");
    let corrobora = host(&site, &server).await;
    let waiting = corrobora.submit(TOPIC_QUESTION).await.unwrap();
    assert_eq!(corrobora.following(&waiting).await.unwrap_err().kind(), ErrorKind::Input);
    corrobora.resume(&waiting).await.unwrap();
    let plain = corrobora.with(|settings| settings.method(Approach::Rag)).unwrap();
    let error = plain.following(&waiting).await.unwrap().ask("And then?").await.unwrap_err();
    assert!(error.to_string().contains("needs the method argus"), "{error}");
    let mut narrowed = site.ask(&server, &["--follows", "last", "--exclude-domain", "example.org"]);
    narrowed.assert_fails(2, &["outside these domains"]);
    let mut offline = site.ask_the_web(&server, "arxiv", &["--follows", "last", "--cache", "frozen", "-q"]);
    offline.assert_fails(1, &["frozen"]);

    // A restatement that is not a question is not used.
    let outcome = site.ask(&server, &["--follows", &waiting]).json();
    assert_eq!(outcome["follows"], waiting);
    assert_eq!(outcome["queries"][0]["text"], TOPIC_QUESTION);
}
