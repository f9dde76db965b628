//! Corrobora inside a host's own actor tree and web service.
//!
//!     cargo run --example host_service
//!     curl localhost:3000/ask -d 'Which shipyard built the ferry that serves Ulvay?'

use std::error::Error;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use corrobora::{Corrobora, ErrorKind, Outcome};
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, SupervisionEvent};

struct Question(String, RpcReplyPort<Result<Outcome, corrobora::Error>>);

/// Hires a clerk for each question, and shuts Corrobora down when it stops.
struct Office;

impl Actor for Office {
    type Msg = Question;
    type State = Corrobora;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Question>, (): ()) -> Result<Corrobora, ActorProcessingErr> {
        let corrobora = Corrobora::builder().environment()?.corpus("fixtures/corpus").k(1).build().await?;
        corrobora.load().await?;
        Ok(corrobora)
    }

    async fn handle(
        &self,
        myself: ActorRef<Question>,
        question: Question,
        corrobora: &mut Corrobora,
    ) -> Result<(), ActorProcessingErr> {
        let hurried = corrobora.with(|settings| settings.max_time(Duration::from_secs(120)))?;
        let (clerk, _) = Actor::spawn_linked(None, Clerk(hurried), (), myself.get_cell()).await?;
        Ok(clerk.cast(question)?)
    }

    /// By default, a supervisor stops when any child does.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Question>,
        _: SupervisionEvent,
        _: &mut Corrobora,
    ) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<Question>,
        corrobora: &mut Corrobora,
    ) -> Result<(), ActorProcessingErr> {
        corrobora.shut_down().await;
        Ok(())
    }
}

/// If it is killed, its run ends with it and can be resumed.
struct Clerk(Corrobora);

impl Actor for Clerk {
    type Msg = Question;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Question>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Question>,
        Question(text, reply): Question,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        // The client may have left.
        let _ = reply.send(self.0.ask(text).await);
        myself.stop(None);
        Ok(())
    }
}

async fn ask(office: ActorRef<Question>, text: String) -> Result<Json<Outcome>, (StatusCode, String)> {
    match ractor::call!(office, Question, text) {
        Ok(Ok(outcome)) => Ok(Json(outcome)),
        Ok(Err(error)) if error.kind() == ErrorKind::Input => {
            Err((StatusCode::BAD_REQUEST, error.to_string()))
        }
        Ok(Err(error)) => Err((StatusCode::BAD_GATEWAY, error.to_string())),
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, error.to_string())),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (office, _) = Actor::spawn(None, Office, ()).await?;
    let desk = office.clone();
    let routes = Router::new().route("/ask", post(move |text| ask(desk, text)));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    eprintln!("Listening on {}", listener.local_addr()?);
    let interrupted = async { tokio::signal::ctrl_c().await.unwrap_or_default() };
    axum::serve(listener, routes).with_graceful_shutdown(interrupted).await?;
    Ok(office.stop_and_wait(None, None).await?)
}
