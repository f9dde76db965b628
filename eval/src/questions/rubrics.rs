//! The forms in which data sets give a question's rubrics.

use corrobora_agents::rubric::Rubric;
use serde_json::Value;

/// None if the row has none in any known form.
pub(super) fn of_row(row: &Value) -> Result<Vec<Rubric>, String> {
    // ScholarQA-CS.
    if let Some(criteria) = row.pointer("/metric_config/config/other_properties") {
        return list(criteria, "other_properties").map(averaging_one);
    }
    // DeepResearch Bench.
    if let Some(dimensions) = row["criterions"].as_object() {
        let mut rubrics = Vec::new();
        for (name, criteria) in dimensions {
            let share =
                row["dimension_weight"][name].as_f64().ok_or(format!("`dimension_weight` lacks `{name}`"))?;
            let weighed = |rubric: Rubric| Rubric { weight: share * rubric.weight, ..rubric };
            rubrics.extend(list(criteria, "criterions")?.into_iter().map(weighed));
        }
        return Ok(averaging_one(rubrics));
    }
    if row["rubrics"].is_null() { Ok(Vec::new()) } else { list(&row["rubrics"], "rubrics") }
}

fn list(items: &Value, key: &str) -> Result<Vec<Rubric>, String> {
    let rubric = |(item, number): (&Value, usize)| {
        let text =
            ["text", "description", "criterion"].iter().find_map(|key| item[key].as_str()).or(item.as_str());
        let text = text.map(str::trim).filter(|text| !text.is_empty());
        let text = text.ok_or(format!("item {number} of `{key}` has no `text`"))?;
        let weight = if item["weight"].is_null() { Some(1.0) } else { item["weight"].as_f64() };
        Ok(Rubric {
            text: item["explanation"]
                .as_str()
                .map_or_else(|| text.to_owned(), |more| format!("{text}: {more}")),
            weight: weight.ok_or(format!("the `weight` of item {number} of `{key}` is not a number"))?,
        })
    };
    items.as_array().ok_or(format!("`{key}` must be a list"))?.iter().zip(1..).map(rubric).collect()
}

/// For weights that are shares of a whole, which one evolving rubric would otherwise outweigh.
fn averaging_one(mut rubrics: Vec<Rubric>) -> Vec<Rubric> {
    let mean = rubrics.iter().map(|rubric| rubric.weight.abs()).sum::<f64>() / rubrics.len() as f64;
    rubrics.iter_mut().filter(|_| mean > 0.0).for_each(|rubric| rubric.weight /= mean);
    rubrics
}
