//! The summary as CSV. It holds numbers and fixed names alone, so no cell can be a formula.

use super::scores::MEASURES;
use super::{Comparison, MethodResult};

pub(super) fn summary(comparison: &Comparison) -> Result<Vec<u8>, csv::Error> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (at, result) in comparison.results.iter().enumerate() {
        let (names, values): (Vec<_>, Vec<_>) = cells(result).into_iter().unzip();
        if at == 0 {
            writer.write_record(names)?;
        }
        writer.write_record(values)?;
    }
    writer.into_inner().map_err(|error| error.into_error().into())
}

fn cells(result: &MethodResult) -> Vec<(String, String)> {
    let MethodResult { variant, costs, .. } = result;
    let number = |value: Option<f64>| value.map(|value| format!("{value:.2}")).unwrap_or_default();
    let counts = [("runs", result.runs), ("failed", result.failed), ("partial", result.partial)];
    let mut cells = vec![
        ("method".into(), variant.method.to_string()),
        ("k".into(), variant.k.to_string()),
        ("ablation".into(), variant.ablation.map(|it| it.to_string()).unwrap_or_default()),
    ];
    cells.extend(counts.map(|(name, count)| (name.into(), count.to_string())));
    for (name, ..) in MEASURES {
        let interval = result.intervals.get(name);
        let values = [
            ("", result.scores.get(name)),
            ("_low", interval.map(|it| it.low)),
            ("_high", interval.map(|it| it.high)),
        ];
        cells.extend(values.map(|(end, value)| (format!("{name}{end}"), number(value))));
    }
    let spent = [
        ("tokens", Some(costs.tokens)),
        ("uncached_tokens", Some(costs.uncached_tokens)),
        ("tool_calls", Some(costs.tool_calls)),
        ("call_seconds", Some(costs.call_seconds)),
        ("navigator_peak_tokens", Some(costs.navigator_peak_tokens)),
        ("compression", costs.compression),
    ];
    cells.extend(spent.map(|(name, value)| (name.into(), number(value))));
    cells.extend(
        costs.tokens_by_role.iter().map(|(role, &tokens)| (format!("{role}_tokens"), number(Some(tokens)))),
    );
    cells.push(("cost".into(), format!("{:.6}", costs.cost)));
    cells.push(("questions".into(), result.questions.to_string()));
    // They come from the ledger, which someone else may have written.
    let releases =
        result.releases.join(" ").replace(|c: char| !c.is_ascii_alphanumeric() && !". ".contains(c), "_");
    cells.push(("releases".into(), releases));
    cells
}
