//! A host program can bring its own model, run several instances and shut them down.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use corrobora::{
    Corrobora, Event, Model, ModelError, ModelOptions, ModelReply, ModelRequest, RunStatus, Status,
};
use corrobora_agents::testing::{Asked, TOPIC_QUESTION, diligent};

use crate::library::host;
use crate::server::Server;
use crate::site::{CORPUS, Finish, Site, site_and_server};

/// This model fails its first call, and every call of the task in `refuses`.
#[derive(Default)]
struct HostModel {
    is_warm: AtomicBool,
    refuses: &'static str,
}

#[corrobora::async_trait]
impl Model for HostModel {
    async fn complete(&self, request: &ModelRequest) -> Result<ModelReply, ModelError> {
        if !self.is_warm.swap(true, Ordering::SeqCst) {
            return Err(ModelError::new("warming up"));
        } else if request.task == self.refuses {
            return Err(ModelError::fatal("the quota is spent"));
        }
        let task = &request.task;
        let prompt = &request.messages.last().unwrap().content;
        let reply = diligent(&Asked { task, prompt, schema: &request.schema, seed: request.seed.into() });
        Ok(ModelReply::new(reply.to_string()).tokens(1000, 10))
    }
}

#[tokio::test]
async fn a_hosts_model_serves_one_role_or_all_and_no_other_program_can_resume_its_runs() {
    let (site, server) = site_and_server();
    let with = |model| {
        let builder = Corrobora::builder().home(site.path("home")).corpus(site.path(CORPUS));
        builder.every_role(ModelOptions::default().own("mine", model).prices(1000.0, 0.0)).build()
    };
    let refusing = with(HostModel { refuses: "answer", ..HostModel::default() }).await.unwrap();
    assert!(refusing.ask(TOPIC_QUESTION).await.unwrap_err().to_string().contains("the quota is spent"));
    site.command(&["resume", "last"]).assert_fails(2, &["host:mine belongs to another program"]);
    let usage = with(HostModel::default()).await.unwrap().resume("last").await.unwrap().usage;
    assert_eq!((usage.completion_tokens, usage.cost), (10 * usage.model_calls, usage.model_calls as f64));

    let reader = ModelOptions::default().own("mine", HostModel::default());
    let mixed = host(&site, &server).await.with(|settings| settings.reader(reader)).unwrap();
    let usage = mixed.ask(TOPIC_QUESTION).await.unwrap().usage;
    let read = &usage.roles["reader"];
    assert!(read.model_calls > 0 && read.completion_tokens == 10 * read.model_calls);
    assert_eq!(server.calls().len() as u64, usage.model_calls - read.model_calls);
}

#[tokio::test(flavor = "multi_thread")]
async fn shutting_down_ends_all_tasks_of_one_instance_and_leaves_another_running() {
    let site = Site::new();
    let (other_site, prompt) = site_and_server();
    let hanging = Server::hanging_if(|asked, _| asked.task == "verify");
    let stopping = host(&site, &hanging).await;
    let other = host(&other_site, &prompt).await;
    let mut run = stopping.with(|settings| settings.k(4)).unwrap().ask(TOPIC_QUESTION);
    while !matches!(run.next_event().await.unwrap(), Event::Verifying { .. }) {}
    let other_run = other.ask(TOPIC_QUESTION);
    stopping.shut_down().await;

    assert_eq!(stopping.run("last").await.unwrap().status, RunStatus::Interrupted);
    for work in [run, stopping.ask(TOPIC_QUESTION)] {
        assert!(work.await.unwrap_err().to_string().contains("shut down"));
    }
    assert_eq!(other_run.await.unwrap().status, Status::Complete);
    other.shut_down().await;
    // The tasks of closed connections end when they are next polled.
    let emptied = async {
        while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(20), emptied).await.expect("no task is left");
    assert_eq!((stopping.runs().await.unwrap().len(), other.runs().await.unwrap().len()), (1, 1));
    assert!(!tracing::dispatcher::has_been_set());
}
