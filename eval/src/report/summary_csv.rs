//! The summary as CSV. It holds only numbers and fixed names, so no cell can be a spreadsheet formula.

use crate::experiment::{Comparison, METRICS, MethodResult};

pub fn render(comparison: &Comparison) -> Result<Vec<u8>, csv::Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if let Some(first) = comparison.results.first() {
        writer.write_record(cells(first).iter().map(|(column, _)| column))?;
    }
    for result in &comparison.results {
        writer.write_record(cells(result).iter().map(|(_, value)| value))?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

fn cells(result: &MethodResult) -> Vec<(String, String)> {
    let MethodResult { variant, costs, .. } = result;
    let number = |value: Option<f64>| value.map(|value| format!("{value:.2}")).unwrap_or_default();
    let mut cells = Vec::new();
    let mut add = |column: &str, value: String| cells.push((column.to_owned(), value));
    add("method", variant.method.to_string());
    add("k", variant.k.to_string());
    add("ablation", variant.ablation.map(|it| it.to_string()).unwrap_or_default());
    add("runs", result.runs.to_string());
    add("failed", result.failed.to_string());
    add("partial", result.partial.to_string());
    for (name, ..) in METRICS {
        add(name, number(result.scores.get(name)));
        add(&format!("{name}_low"), number(result.intervals.get(name).map(|it| it.low)));
        add(&format!("{name}_high"), number(result.intervals.get(name).map(|it| it.high)));
    }
    add("tokens", number(Some(costs.tokens)));
    add("uncached_tokens", number(Some(costs.uncached_tokens)));
    add("tool_calls", number(Some(costs.tool_calls)));
    add("call_seconds", number(Some(costs.call_seconds)));
    add("navigator_peak_tokens", number(Some(costs.navigator_peak_tokens)));
    add("compression", number(costs.compression));
    for (role, &tokens) in &costs.tokens_by_role {
        add(&format!("{role}_tokens"), number(Some(tokens)));
    }
    add("cost", format!("{:.6}", costs.cost));
    add("questions", result.questions.to_string());
    // Releases come from the ledger, which someone else may have written.
    let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && !". ".contains(c);
    add("releases", result.releases.join(" ").replace(is_unsafe, "_"));
    cells
}
