//! Models, endpoints and connections: made on first use, then shared by every run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use corrobora_runtime::client::{ServerConfig, ServerModel};
use corrobora_runtime::endpoint::{Endpoint, Limits};
use corrobora_runtime::events::Sink;
use corrobora_runtime::lock;
use corrobora_runtime::model::{Model, Role};
use corrobora_runtime::scope::{ModelBinding, Models};
use corrobora_runtime::supervisor::Supervisor;

use crate::cluster::Coordinators;
use crate::settings::{GeneralKey, Settings, SharedLimits};
use crate::{Error, Event, ModelOptions};

/// What goes through a queue.
#[derive(Clone, Copy)]
#[cfg_attr(not(any(feature = "train", feature = "nats")), expect(dead_code))]
pub(crate) enum Labour {
    Searchers,
    Rollouts,
}

impl Labour {
    #[cfg(feature = "nats")]
    pub fn roles(self) -> &'static [Role] {
        match self {
            Self::Searchers => &[Role::Searcher, Role::Reader],
            Self::Rollouts => &Role::RESEARCH,
        }
    }
}

pub(crate) struct Equipment {
    pub coordinators: Coordinators,
    /// By server, with the limits that its users so far have set.
    endpoints: Mutex<HashMap<String, (Endpoint, SharedLimits)>>,
    servers: Mutex<HashMap<String, Arc<ServerModel>>>,
    general_key: GeneralKey,
    #[cfg(feature = "local")]
    pub policies: crate::embedded::Policies,
}

impl Equipment {
    #[cfg_attr(not(feature = "local"), expect(unused_variables))]
    pub fn new(supervisor: Supervisor) -> Self {
        Self {
            coordinators: Coordinators::default(),
            endpoints: Mutex::default(),
            servers: Mutex::default(),
            general_key: GeneralKey::default(),
            #[cfg(feature = "local")]
            policies: crate::embedded::Policies::new(supervisor),
        }
    }

    pub async fn release(&self) {
        lock(&self.servers).clear();
        self.coordinators.release().await;
        #[cfg(feature = "local")]
        self.policies.release().await;
    }

    pub async fn models(&self, settings: &Settings, events: &Sink<Event>) -> Result<Models, Error> {
        self.bindings(settings, &Role::RESEARCH, events).await
    }

    pub async fn bindings(
        &self,
        settings: &Settings,
        roles: &[Role],
        events: &Sink<Event>,
    ) -> Result<Models, Error> {
        let mut models = Models::new();
        for &role in roles {
            models.insert(role, self.binding(settings, role, events).await?);
        }
        Ok(models)
    }

    /// Those that have the very model of the role that writes the answer.
    #[cfg(any(feature = "train", feature = "nats"))]
    pub async fn policy_roles(&self, settings: &Settings, events: &Sink<Event>) -> Result<Vec<Role>, Error> {
        let (bindings, author) = (self.models(settings, events).await?, settings.method()?.author());
        let is_policy = |role: &Role| {
            std::ptr::addr_eq(Arc::as_ptr(&bindings[role].model), Arc::as_ptr(&bindings[&author].model))
        };
        Ok(Role::RESEARCH.into_iter().filter(is_policy).collect())
    }

    pub async fn binding(
        &self,
        settings: &Settings,
        role: Role,
        events: &Sink<Event>,
    ) -> Result<ModelBinding, Error> {
        let options = settings.options_of(role);
        let model = match settings.server_of(role, |name| std::env::var(name).ok())? {
            Some(server) => self.connect(server)?,
            None => match options.hosts_model()? {
                Some(model) => model,
                None => self.embed(&options, events).await?,
            },
        };
        let place = options.place().unwrap_or("the embedded model");
        let mut endpoints = lock(&self.endpoints);
        let unused = || (Endpoint::new(place, Limits::default()), SharedLimits::default());
        let (endpoint, shared) = endpoints.entry(place.to_owned()).or_insert_with(unused);
        *shared = shared.strictest(settings.shared_limits_of(role));
        let endpoint = Arc::new(endpoint.with_limits(settings.limits_under(role, *shared)));
        Ok(ModelBinding { model, endpoint, price: options.price() })
    }

    fn connect(&self, server: ServerConfig) -> Result<Arc<dyn Model>, Error> {
        self.general_key.admit(&server)?;
        let ServerConfig { api, base_url, key_variable, model, reasoning_tokens, .. } = &server;
        let identity = format!("{:?}", (api, base_url, key_variable, model, reasoning_tokens));
        Ok(match lock(&self.servers).entry(identity) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                place.insert(Arc::new(ServerModel::new(server).map_err(Error::input)?)).clone()
            }
        })
    }

    #[cfg(feature = "local")]
    async fn embed(&self, options: &ModelOptions, events: &Sink<Event>) -> Result<Arc<dyn Model>, Error> {
        Ok(self.policies.get(options, events).await?)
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
