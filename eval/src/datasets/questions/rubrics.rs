//! The formats in which data sets give a question's rubrics.

use corrobora_agents::rubric::Rubric;
use serde_json::Value;

pub(super) fn parse_rubrics(row: &Value) -> Result<Vec<Rubric>, String> {
    // ScholarQA-CS uses this format.
    if let Some(criteria) = row.pointer("/metric_config/config/other_properties") {
        return parse_list(criteria, "other_properties").map(scale_to_unit_mean);
    }
    // DeepResearch Bench uses this one.
    if let Some(dimensions) = row["criterions"].as_object() {
        let mut rubrics = Vec::new();
        for (name, criteria) in dimensions {
            let share =
                row["dimension_weight"][name].as_f64().ok_or(format!("`dimension_weight` lacks `{name}`"))?;
            let weighted = |rubric: Rubric| Rubric { weight: share * rubric.weight, ..rubric };
            rubrics.extend(parse_list(criteria, "criterions")?.into_iter().map(weighted));
        }
        return Ok(scale_to_unit_mean(rubrics));
    }
    if row["rubrics"].is_null() { Ok(Vec::new()) } else { parse_list(&row["rubrics"], "rubrics") }
}

fn parse_list(items: &Value, key: &str) -> Result<Vec<Rubric>, String> {
    let mut rubrics = Vec::new();
    for (item, number) in items.as_array().ok_or(format!("`{key}` must be a list"))?.iter().zip(1..) {
        let text = ["text", "description", "criterion"].iter().find_map(|key| item[key].as_str());
        let text = text.or(item.as_str()).map(str::trim).filter(|text| !text.is_empty());
        let text = text.ok_or(format!("item {number} of `{key}` has no `text`"))?;
        let text = item["explanation"].as_str().map_or(text.to_owned(), |more| format!("{text}: {more}"));
        let weight = if item["weight"].is_null() { Some(1.0) } else { item["weight"].as_f64() };
        let weight = weight.ok_or(format!("the `weight` of item {number} of `{key}` is not a number"))?;
        rubrics.push(Rubric { text, weight });
    }
    Ok(rubrics)
}

/// Weights that are shares of a whole are scaled up, since one evolving rubric would otherwise outweigh them all.
fn scale_to_unit_mean(mut rubrics: Vec<Rubric>) -> Vec<Rubric> {
    let mean = rubrics.iter().map(|rubric| rubric.weight.abs()).sum::<f64>() / rubrics.len() as f64;
    if mean > 0.0 {
        rubrics.iter_mut().for_each(|rubric| rubric.weight /= mean);
    }
    rubrics
}
