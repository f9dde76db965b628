//! Chooses each role's profile. No server is asked, so an estimate makes the same choice as a run.

use std::path::Path;

use corrobora_agents::profile::{Profile, RoleConfig, Roles};
use corrobora_agents::prompts::{PROFILE_FILE, TRAINED_WITH};
use corrobora_runtime::model::Role;
use corrobora_runtime::tokens::{Context, TokenRates};

use super::layer::Settings;
use super::models::{DEFAULT_MODEL, ModelOptions};

/// A model with fewer parameters than this is small.
const LARGE_PARAMETERS: f64 = 2.75e9;
/// Weights are usually saved in 16 bits.
const BYTES_PER_PARAMETER: f64 = 2.0;
/// The models of these families are small, even if a name gives no size.
const SMALL_FAMILIES: [&str; 3] = ["smollm", "smollm2", "tinyllama"];

impl Settings {
    pub fn profile_of(&self, role: Role) -> Profile {
        let options = self.options_of(role);
        options.profile.unwrap_or_else(|| default_profile(&options))
    }

    /// Each role's profile, with the context and the token rates that hold until its model has been asked.
    pub fn roles(&self) -> Roles {
        let mut roles = Roles::all(Profile::Small, 0);
        for role in Role::ALL {
            let profile = self.profile_of(role);
            let tokens = self.options_of(role).context_tokens.unwrap_or(profile.limits().default_context);
            roles[role] = RoleConfig { profile, context: Context { tokens, rates: TokenRates::TYPICAL } };
        }
        roles
    }
}

fn default_profile(options: &ModelOptions) -> Profile {
    let name = options.model.clone().or_else(|| options.base_model_of_adapter());
    let name = name.as_deref().unwrap_or(DEFAULT_MODEL);
    let folder = Some(Path::new(name)).filter(|folder| options.endpoint_name().is_none() && folder.is_dir());
    if let Some(profile) = options.adapter_folder().into_iter().chain(folder).find_map(trained_profile) {
        return profile;
    }
    match folder.map_or_else(|| parameters_by_name(name), parameters_in_folder) {
        Some(parameters) if parameters < LARGE_PARAMETERS => Profile::Small,
        _ => Profile::Large,
    }
}

/// Weights that were trained here keep the profile that they were trained under.
fn trained_profile(weights: &Path) -> Option<Profile> {
    let folder = Some(weights.join(TRAINED_WITH)).filter(|folder| folder.is_dir())?;
    let name = std::fs::read_to_string(folder.join(PROFILE_FILE)).unwrap_or_default();
    Some(serde_json::from_value(name.trim().into()).unwrap_or(Profile::Small))
}

fn parameters_in_folder(folder: &Path) -> Option<f64> {
    let files = std::fs::read_dir(folder).ok()?.filter_map(|entry| Some(entry.ok()?.path()));
    let weights = files.filter(|file| file.extension().is_some_and(|end| end == "safetensors"));
    Some(
        weights.filter_map(|file| file.metadata().ok()).map(|file| file.len() as f64).sum::<f64>()
            / BYTES_PER_PARAMETER,
    )
}

/// Reads a size such as `1.7B` or `360m`. Of several, as in a mixture of experts' name, the largest counts.
fn parameters_by_name(name: &str) -> Option<f64> {
    let name = name.to_lowercase();
    let words =
        Vec::from_iter(name.trim_end_matches(".gguf").split(|c: char| !c.is_alphanumeric() && c != '.'));
    let size = |word: &&str| {
        let billions = word.strip_suffix('b').and_then(|number| number.parse::<f64>().ok());
        // `1M` is the length of a context.
        let millions =
            word.strip_suffix('m').and_then(|number| number.parse::<f64>().ok()).filter(|&it| it >= 50.0);
        billions.map(|number| number * 1e9).or(millions.map(|number| number * 1e6))
    };
    let is_of_small_family = words.iter().any(|word| SMALL_FAMILIES.contains(word));
    words.iter().filter_map(size).reduce(f64::max).or(is_of_small_family.then_some(0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_model_that_is_known_to_be_tiny_is_small() {
        let served =
            |name: &str| default_profile(&ModelOptions::default().model(name).base_url("http://a.example"));
        for name in
            ["smollm2:latest", "qwen3:0.6b", "gemma-3-270m-it", "/m/Llama-3.2-1B-Q4_K_M.gguf", "a-1.5b.gguf"]
        {
            assert_eq!(served(name), Profile::Small, "{name}");
        }
        for name in [
            "gpt-5-mini",
            "claude-haiku-4-5",
            "SmolLM3-3B",
            "Qwen3-30B-A3B",
            "Qwen2.5-Turbo-1M",
            "mixtral:8x7b",
        ] {
            assert_eq!(served(name), Profile::Large, "{name}");
        }
        assert_eq!(default_profile(&ModelOptions::default()), Profile::Small);
    }

    #[test]
    fn each_role_follows_its_own_model_unless_a_profile_is_set() {
        let profiles = |more: &str| {
            let text = format!(
                "{more}\nmodel = 'big'\nbase_url = 'http://a.example'\n[reader]\nmodel = 'a:1b'\nbase_url = 'http://b.example'"
            );
            let roles = toml::from_str::<Settings>(&text).unwrap().pinned().roles();
            [Role::Navigator, Role::Reader].map(|role| (roles[role].profile, roles[role].context.tokens))
        };
        assert_eq!(profiles(""), [(Profile::Large, 32_768), (Profile::Small, 4096)]);
        assert_eq!(profiles("profile = 'large'\ncontext_tokens = 9000"), [(Profile::Large, 9000); 2]);
    }
}
