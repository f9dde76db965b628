//! The values of the keys that a recipe may leave out. A training stores them, so that it resumes with the same ones
//! after a release has changed a default.

use serde_json::{Value, json};

use super::{Grpo, Recipe, Sft};

/// Returns this release's defaults, by table.
pub fn current() -> Value {
    let bare = Recipe::parse("[[stage]]\nname = ''\nsteps = 1\nlearning_rate = 0")
        .expect("it has every required key");
    json!({"recipe": bare, "stage": bare.stages[0], "sft": Sft::default(), "grpo": Grpo::default()})
}

pub(super) fn parse_over(text: &str, defaults: &Value) -> Result<Recipe, toml::de::Error> {
    let mut recipe = toml::Value::Table(text.parse()?);
    fill(&mut recipe, &defaults["recipe"]);
    for stage in recipe.get_mut("stage").and_then(toml::Value::as_array_mut).into_iter().flatten() {
        fill(stage, &defaults["stage"]);
        for kind in ["sft", "grpo"] {
            if let Some(table) = stage.get_mut(kind) {
                fill(table, &defaults[kind]);
            }
        }
    }
    recipe.try_into()
}

fn fill(table: &mut toml::Value, defaults: &Value) {
    for (key, default) in defaults.as_object().into_iter().flatten() {
        // TOML has no null, and a key whose default is null stays unset.
        if let (Some(table), Ok(default)) = (table.as_table_mut(), toml::Value::try_from(default)) {
            table.entry(key).or_insert(default);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_default_fills_only_the_keys_that_the_recipe_leaves_out() {
        let mut stored = current();
        stored["grpo"]["epsilon"] = json!(0.5);
        stored["grpo"]["rollouts"] = json!(3);
        let text = "[[stage]]\nname = 'a'\nsteps = 2\nlearning_rate = 0.1\n[stage.grpo]\nrollouts = 6";
        let stage = parse_over(text, &stored).unwrap().stages.remove(0);
        assert_eq!((stage.learning_rate, stage.sft.is_none()), (0.1, true));
        assert_eq!(stage.grpo.map(|grpo| (grpo.epsilon, grpo.rollouts)), Some((0.5, 6)));
    }
}
