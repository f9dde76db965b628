//! What runs, experiments and trainings keep of their settings, so that they go on unchanged under a later release.
//!
//! These types are the stored formats, and are kept apart from the working ones. Reading one migrates it.

pub(crate) mod run;
pub(crate) mod snapshot;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::settings::Settings;

/// The settings that are set, under their names in `corrobora.toml`, and with no key in them.
#[derive(Clone, Serialize, Deserialize)]
struct StoredSettings(Map<String, Value>);

impl StoredSettings {
    fn of(settings: &Settings) -> serde_json::Result<Self> {
        let settings = Settings { sources: settings.sources.redacted(), ..settings.clone() };
        let mut fields = serde_json::from_value(serde_json::to_value(settings)?)?;
        Map::retain(&mut fields, |_, value| !value.is_null());
        Ok(Self(fields))
    }

    fn load(Self(mut fields): Self) -> serde_json::Result<Settings> {
        // This setting governs the data folder, and not the work that was stored under it.
        fields.remove("keep_runs");
        serde_json::from_value(fields.into())
    }
}
