//! Compares the settings with those that a checkpoint was trained under, and refuses unsafe changes.

use corrobora_runtime::fingerprint;
use corrobora_runtime::model::Role;
use serde_json::{Value, json};

use crate::checkpoint::FlatSettings;
use crate::output::Output;
use crate::recipe::Recipe;
use crate::training_context::TrainingContext;
use crate::{Error, sft};

/// The current stage may change these keys. They leave the data's order, the reward's meaning and the optimiser's
/// state as they are.
const ADJUSTABLE: [&str; 12] = [
    "learning_rate",
    "warmup_steps",
    "schedule",
    "weight_decay",
    "max_grad_norm",
    "grpo.rollouts",
    "grpo.temperature",
    "grpo.epsilon",
    "grpo.beta",
    "grpo.updates",
    "grpo.ahead",
    "grpo.drop_flat_groups",
];
/// These keys may change too, since a server may retire a model within the weeks that a training takes.
const REPLACEABLE: [&str; 2] = ["judge.model", "evolver.model"];

/// Runs the checks that need no world and no model. It returns a warning for each accepted change.
pub fn check(recipe: &Recipe, seed: u64, output: &Output) -> Result<Vec<String>, Error> {
    recipe.stages.iter().flat_map(|stage| &stage.sft).try_for_each(sft::check_source)?;
    if output.resumed.as_ref().is_some_and(|header| header.position.stage >= recipe.stages.len()) {
        return Err(Error::Input(
            "the checkpoint is from a stage that the recipe no longer has; give another output folder".into(),
        ));
    }
    compare(output, &recipe_settings(recipe, seed, recipe.stages.len()))
}

/// Runs the remaining checks, which need the sources and the models.
pub(super) fn check_context(output: &Output, context: &TrainingContext) -> Result<Vec<String>, Error> {
    let Some(header) = &output.resumed else { return Ok(Vec::new()) };
    if let Some(change) = fingerprint::first_change(&context.inputs, &header.fingerprints) {
        return Err(cannot_resume(output, &change));
    }
    // Files with the same contents may have been moved, so their paths are not compared.
    let mut settings = context_settings(context);
    let author = format!("{}.", context.method.writer_role().name());
    for name in context.inputs.keys().filter(|name| header.fingerprints.contains_key(*name)) {
        settings.remove(&format!("research.{}", name.trim_start_matches(&author)));
    }
    // A stored config leaves these out where they have the values of the first release.
    let optional = Role::RESEARCH.map(|role| format!("research.roles.{}.profile", role.name()));
    for key in optional.iter().map(String::as_str).chain(["research.instructions", "research.language"]) {
        let [old, new] =
            [&header.settings, &settings].map(|all| all.get(key).filter(|value| *value != "small"));
        if old != new {
            return Err(cannot_resume(output, &format!("`{key}` has changed")));
        }
    }
    compare(output, &settings)
}

fn cannot_resume(output: &Output, change: &str) -> Error {
    let out = output.folder().display();
    Error::Input(format!("cannot resume in {out}: {change}; change it back, or give another output folder"))
}

fn compare(output: &Output, settings: &FlatSettings) -> Result<Vec<String>, Error> {
    let Some(header) = &output.resumed else { return Ok(Vec::new()) };
    let current_stage = format!("stage {}.", header.position.stage + 1);
    let step = header.position.steps + 1;
    let is_under = |key: &str, table: &str| key.starts_with(&format!("{table}."));
    let mut warnings = Vec::new();
    for (key, old) in &header.settings {
        // A service may move to another machine within the weeks that a training takes.
        let may_change = key.starts_with("research.services.") && key.ends_with(".address")
            || REPLACEABLE.contains(&&**key)
            || key.strip_prefix(&current_stage).is_some_and(|key| ADJUSTABLE.contains(&key));
        match settings.get(key) {
            Some(new) if new == old => {}
            Some(new) if may_change => {
                warnings.push(format!("`{key}` has changed from {old} to {new}, from step {step} on"));
            }
            // A missing key is a change only if its table was added or removed: an absent table is a single null.
            None if !settings.keys().any(|other| is_under(other, key) || is_under(key, other)) => {}
            _ => return Err(cannot_resume(output, &format!("`{key}` has changed from {old}"))),
        }
    }
    Ok(warnings)
}

pub(super) fn recipe_settings(recipe: &Recipe, seed: u64, stages: usize) -> FlatSettings {
    let mut settings = flatten("", json!(recipe));
    for (stage, number) in recipe.stages.iter().take(stages).zip(1..) {
        settings.extend(flatten(&format!("stage {number}."), json!(stage)));
    }
    settings.insert("seed".into(), seed.into());
    settings
}

pub(super) fn context_settings(context: &TrainingContext) -> FlatSettings {
    let mut research = json!(context.method);
    research.as_object_mut().map(|fields| fields.remove("prompts"));
    for (key, value) in context.origins.as_object().into_iter().flatten() {
        research[key] = value.clone();
    }
    let mut all = json!({"research": research, "data": {"train": context.train_digest}});
    for (role, grader) in &context.graders {
        all[role.name()] = json!({"model": grader.binding.model.name()});
    }
    let mut settings = flatten("", all);
    // These are measured, so a later release may find others.
    settings.retain(|key, _| !key.ends_with(".token_rates"));
    settings
}

/// Returns every value in `json` that is not a table, under its dotted key.
fn flatten(prefix: &str, json: Value) -> FlatSettings {
    let value = match json {
        Value::Object(fields) => {
            return fields
                .into_iter()
                .flat_map(|(key, it)| flatten(&format!("{prefix}{key}."), it))
                .collect();
        }
        // Settings are single precision, and would show as 0.009999999776482582.
        Value::Number(number) if number.is_f64() => {
            number.as_f64().and_then(|number| (number as f32).to_string().parse::<f64>().ok()).into()
        }
        value => value,
    };
    FlatSettings::from([(prefix.trim_end_matches('.').to_owned(), value)])
}
