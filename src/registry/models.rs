//! Gives each role its model, and the endpoint that limits the calls to it.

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

use crate::settings::Settings;
use crate::settings::servers::{GeneralKey, SharedLimits};
use crate::{Error, Event};

pub(crate) struct ModelRegistry {
    /// Each server's endpoint, with the limits that its users have set so far.
    endpoints: Mutex<HashMap<String, (Endpoint, SharedLimits)>>,
    servers: Mutex<HashMap<String, Arc<ServerModel>>>,
    general_key: GeneralKey,
    #[cfg(feature = "local")]
    pub policies: super::embedded::EmbeddedModels,
}

impl ModelRegistry {
    #[cfg_attr(not(feature = "local"), expect(unused_variables))]
    pub fn new(supervisor: Supervisor) -> Self {
        Self {
            endpoints: Mutex::default(),
            servers: Mutex::default(),
            general_key: GeneralKey::default(),
            #[cfg(feature = "local")]
            policies: super::embedded::EmbeddedModels::new(supervisor),
        }
    }

    pub async fn release(&self) {
        lock(&self.servers).clear();
        #[cfg(feature = "local")]
        self.policies.release().await;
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

    /// The roles that share the model of the role that writes the answer. Training calls that model the policy.
    #[cfg(any(feature = "train", feature = "nats"))]
    pub async fn policy_roles(&self, settings: &Settings, events: &Sink<Event>) -> Result<Vec<Role>, Error> {
        let bindings = self.bindings(settings, &Role::RESEARCH, events).await?;
        let author = settings.research_config()?.writer_role();
        let is_policy = |role: &Role| {
            std::ptr::addr_eq(Arc::as_ptr(&bindings[role].model), Arc::as_ptr(&bindings[&author].model))
        };
        Ok(Role::RESEARCH.into_iter().filter(is_policy).collect())
    }

    #[cfg_attr(not(feature = "local"), expect(unused_variables))]
    pub async fn binding(
        &self,
        settings: &Settings,
        role: Role,
        events: &Sink<Event>,
    ) -> Result<ModelBinding, Error> {
        let options = settings.options_of(role);
        let model = match settings.server_of(role, |name| std::env::var(name).ok())? {
            Some(server) => self.connect(server)?,
            None => match options.host_model()? {
                Some(model) => model,
                #[cfg(feature = "local")]
                None => self.policies.get(&options, events).await?,
                #[cfg(not(feature = "local"))]
                None => return Err(Error::no_embedded_model()),
            },
        };
        let name = options.endpoint_name().unwrap_or("the embedded model");
        let mut endpoints = lock(&self.endpoints);
        let unused = || (Endpoint::new(name, Limits::default()), SharedLimits::default());
        let (endpoint, shared) = endpoints.entry(name.to_owned()).or_insert_with(unused);
        *shared = shared.strictest(settings.shared_limits_of(role));
        let endpoint = Arc::new(endpoint.with_limits(settings.limits_under(role, *shared)));
        Ok(ModelBinding { model, endpoint, price: options.price() })
    }

    fn connect(&self, server: ServerConfig) -> Result<Arc<dyn Model>, Error> {
        self.general_key.admit(&server)?;
        let ServerConfig {
            api,
            base_url,
            key_variable,
            model,
            reasoning_tokens,
            reasoning_effort,
            extra_body,
            key: _,
        } = &server;
        let identity = format!(
            "{:?}",
            (api, base_url, key_variable, model, reasoning_tokens, reasoning_effort, extra_body)
        );
        Ok(match lock(&self.servers).entry(identity) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(entry) => {
                entry.insert(Arc::new(ServerModel::new(server).map_err(Error::input)?)).clone()
            }
        })
    }
}
