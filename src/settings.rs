//! Settings as `corrobora.toml` spells them.
//!
//! They come in layers: the builder's methods, a config file, the environment, and what was stored with a run. Every
//! setting is optional, and `upper.over(&lower)` fills the unset ones from the layer below. Each is declared once, as a row
//! of a `setting_group!` (see [`group`]).

pub(crate) mod devices;
pub(crate) mod durations;
pub(crate) mod group;
pub(crate) mod layer;
pub(crate) mod load;
pub(crate) mod models;
pub(crate) mod nats;
mod profiles;
pub(crate) mod research;
pub(crate) mod roles;
pub(crate) mod servers;
pub(crate) mod services;
pub(crate) mod sources;
pub(crate) mod trust;

pub(crate) use layer::Settings;
