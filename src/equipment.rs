//! Models and endpoints: made on first use, then shared by every run.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use corrobora_runtime::client::ServerModel;
use corrobora_runtime::endpoint::Endpoint;
use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use corrobora_runtime::model::{Model, Role};
use corrobora_runtime::scope::{Models, Seat};
use corrobora_runtime::supervisor::Supervisor;

use crate::settings::Settings;
use crate::{Error, Event, ModelOptions};

const EMBEDDED: &str = "the embedded model";

pub(crate) struct Equipment {
    #[cfg_attr(not(feature = "local"), expect(dead_code))]
    supervisor: Supervisor,
    endpoints: Mutex<HashMap<String, Arc<Endpoint>>>,
    /// Held while a model loads, so that runs which start together load it once.
    models: tokio::sync::Mutex<HashMap<String, Arc<dyn Model>>>,
}

impl Equipment {
    pub fn new(supervisor: Supervisor) -> Self {
        Self { supervisor, endpoints: Mutex::default(), models: Default::default() }
    }

    pub async fn models(&self, settings: &Settings, events: &Sink<Event>) -> Result<Models, Error> {
        let mut models = Models::new();
        for role in Role::ALL {
            models.insert(role, self.seat(settings, role, events).await?);
        }
        Ok(models)
    }

    pub async fn seat(&self, settings: &Settings, role: Role, events: &Sink<Event>) -> Result<Seat, Error> {
        let options = settings.options_of(role);
        let server = settings.server_of(role, |name| std::env::var(name).ok())?;
        let way = server.as_ref().map(|server| (server.api, &server.base_url, &server.key_variable));
        let identity = format!("{:?}", (way, options.name(), options.reasoning()));
        #[cfg(feature = "local")]
        let identity = identity + &crate::embedded::identity(options.placement());

        let mut models = self.models.lock().await;
        let model = match (models.get(&identity), server) {
            (Some(model), _) => model.clone(),
            (None, Some(server)) => Arc::new(ServerModel::new(server).map_err(Error::input)?),
            (None, None) => self.embed(&options, events).await?,
        };
        models.insert(identity, model.clone());

        let place = options.server().unwrap_or(EMBEDDED);
        let new_endpoint = || Arc::new(Endpoint::new(place, settings.limits_of(role)));
        let endpoint = lock(&self.endpoints).entry(place.to_owned()).or_insert_with(new_endpoint).clone();
        Ok(Seat { model, endpoint, price: options.price() })
    }

    #[cfg(feature = "local")]
    async fn embed(&self, options: &ModelOptions, events: &Sink<Event>) -> Result<Arc<dyn Model>, Error> {
        Ok(Arc::new(crate::embedded::policy(options, &self.supervisor, events).await?))
    }

    #[cfg(not(feature = "local"))]
    async fn embed(&self, _: &ModelOptions, _: &Sink<Event>) -> Result<Arc<dyn Model>, Error> {
        Err(no_embedded_model())
    }
}

#[cfg(not(feature = "local"))]
pub(crate) fn no_embedded_model() -> Error {
    Error::input("this build has no embedded model; give --base-url, or build with the `local` feature")
}
