//! The settings that a checkpoint was trained under, and which of them a resumed training may change.

use corrobora_runtime::fingerprint;
use serde_json::{Value, json};

use crate::output::{Output, Terms};
use crate::recipe::Recipe;
use crate::training_context::TrainingContext;
use crate::{Error, teaching};

/// Of the stage under way. They leave the data's order, the reward's meaning and the optimiser's state as they are.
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
/// A server may retire a model within the weeks that a training takes.
const REPLACEABLE: [&str; 2] = ["judge.model", "evolver.model"];

/// What can be refused before a world is written or a model is loaded. It gives a warning for each accepted change.
pub fn check(recipe: &Recipe, seed: u64, output: &Output) -> Result<Vec<String>, Error> {
    recipe.stages.iter().flat_map(|stage| &stage.sft).try_for_each(teaching::check)?;
    if output.resumed.as_ref().is_some_and(|header| header.position.stage >= recipe.stages.len()) {
        return Err(Error::Input(
            "the checkpoint is from a stage that the recipe no longer has; give another --out".into(),
        ));
    }
    agree(output, &of_recipe(recipe, seed, recipe.stages.len()))
}

/// The same for what needs the sources and the models.
pub(super) fn check_workshop(
    output: &Output,
    training_context: &TrainingContext,
) -> Result<Vec<String>, Error> {
    let Some(header) = &output.resumed else { return Ok(Vec::new()) };
    if let Some(change) = fingerprint::first_change(&training_context.inputs, &header.fingerprints) {
        return Err(refusal(output, &change));
    }
    // Files with the same contents may have been moved.
    let mut terms = of_workshop(training_context);
    for name in training_context.inputs.keys().filter(|name| header.fingerprints.contains_key(*name)) {
        let author = format!("{}.", training_context.method.author().name());
        terms.remove(&format!("research.{}", name.trim_start_matches(&author)));
    }
    agree(output, &terms)
}

fn refusal(output: &Output, change: &str) -> Error {
    let folder = output.folder().display();
    Error::Input(format!("cannot resume in {folder}: {change}; change it back, or give another --out"))
}

fn agree(output: &Output, terms: &Terms) -> Result<Vec<String>, Error> {
    let Some(header) = &output.resumed else { return Ok(Vec::new()) };
    // A table that was absent has no keys of its own, and one that is now absent none either.
    let differs = |(key, was): &(&String, &Value)| match terms.get(*key) {
        Some(now) => now != *was,
        None => terms
            .keys()
            .any(|other| [(other, *key), (*key, other)].iter().any(|(a, b)| a.starts_with(&format!("{b}.")))),
    };
    let under_way = format!("stage {}.", header.position.stage + 1);
    let weigh = |(key, was): (&String, &Value)| {
        // A service may move to another machine within the weeks that a training takes.
        let is_address = key.starts_with("research.services.") && key.ends_with(".address");
        let is_safe = is_address
            || REPLACEABLE.contains(&&**key)
            || key.strip_prefix(&under_way).is_some_and(|key| ADJUSTABLE.contains(&key));
        match terms.get(key).filter(|_| is_safe) {
            Some(now) => Ok(format!(
                "`{key}` has changed from {was} to {now}, from step {} on",
                header.position.steps + 1
            )),
            None => Err(refusal(output, &format!("`{key}` has changed from {was}"))),
        }
    };
    header.terms.iter().filter(differs).map(weigh).collect()
}

pub(super) fn of_recipe(recipe: &Recipe, seed: u64, stages: usize) -> Terms {
    let of_stages = recipe.stages.iter().take(stages).zip(1..);
    let of_stages =
        of_stages.flat_map(|(stage, number)| flattened(&format!("stage {number}."), json!(stage)));
    flattened("", json!(recipe)).into_iter().chain(of_stages).chain([("seed".into(), seed.into())]).collect()
}

pub(super) fn of_workshop(training_context: &TrainingContext) -> Terms {
    let mut research = json!(training_context.method);
    research.as_object_mut().map(|fields| fields.remove("prompts"));
    for (key, value) in training_context.origins.as_object().into_iter().flatten() {
        research[key] = value.clone();
    }
    let mut all = json!({"research": research, "data": {"train": training_context.train_digest}});
    for (role, helper) in &training_context.graders {
        all[role.name()] = json!({"model": helper.binding.model.name()});
    }
    flattened("", all)
}

/// Every value in `json` that is not a table, under its dotted key.
fn flattened(prefix: &str, json: Value) -> Terms {
    match json {
        Value::Object(fields) => {
            fields.into_iter().flat_map(|(key, value)| flattened(&format!("{prefix}{key}."), value)).collect()
        }
        // Settings are single precision, and would show as 0.009999999776482582.
        Value::Number(number) if number.is_f64() => {
            let short = number.as_f64().and_then(|number| (number as f32).to_string().parse::<f64>().ok());
            Terms::from([(prefix.trim_end_matches('.').to_owned(), short.into())])
        }
        value => Terms::from([(prefix.trim_end_matches('.').to_owned(), value)]),
    }
}
