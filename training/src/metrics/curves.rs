//! A training's metrics, downsampled for drawing.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{METRICS_FILE, log};
use crate::{Error, mean};

const MAX_POINTS: usize = 200;

/// One metric through one stage of a training.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Curve {
    /// The stage's name in the recipe.
    pub stage: String,
    /// The metric's key in `metrics.jsonl`.
    pub metric: String,
    /// Each point is a step and a value. With more than 200 steps, it is the mean of some neighbouring ones.
    pub points: Vec<(f64, f64)>,
}

#[derive(Deserialize)]
struct Row {
    step: f64,
    stage: String,
    #[serde(flatten)]
    metrics: Map<String, Value>,
}

/// Returns the curves in the order of the stages. The training may still be running.
pub fn curves(folder: &Path) -> Result<Vec<Curve>, Error> {
    let unreadable = |error| {
        Error::Input(format!("cannot read the metrics of a training in {}: {error}", folder.display()))
    };
    let mut curves = Vec::<Curve>::new();
    for Row { step, stage, metrics } in log::read_rows(&folder.join(METRICS_FILE)).map_err(unreadable)? {
        for (metric, value) in metrics.into_iter().filter_map(|(key, value)| Some((key, value.as_f64()?))) {
            match curves.iter_mut().rfind(|curve| curve.metric == metric && curve.stage == stage) {
                Some(curve) => curve.points.push((step, value)),
                None => curves.push(Curve { stage: stage.clone(), metric, points: vec![(step, value)] }),
            }
        }
    }
    Ok(curves.into_iter().map(|curve| Curve { points: downsample(&curve.points), ..curve }).collect())
}

fn downsample(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let centre = |near: &[(f64, f64)]| mean(near.iter().map(|it| it.0)).zip(mean(near.iter().map(|it| it.1)));
    points.chunks(points.len().div_ceil(MAX_POINTS).max(1)).filter_map(centre).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stage_is_downsampled_and_a_half_written_row_is_skipped() {
        let folder = tempfile::tempdir().unwrap();
        let row = |n| format!("{{\"step\":{n},\"stage\":\"a\",\"loss\":{n}}}\n");
        let last = "{\"step\":401,\"stage\":\"b\",\"loss\":null,\"reward\":0.5}\n{\"step\":4";
        std::fs::write(folder.path().join(METRICS_FILE), (1..=400).map(row).collect::<String>() + last)
            .unwrap();
        let [loss, reward] = &curves(folder.path()).unwrap()[..] else { panic!("two curves") };
        assert_eq!((loss.points.len(), loss.points[0]), (200, (1.5, 1.5)));
        assert_eq!((&*reward.stage, &*reward.metric, &*reward.points), ("b", "reward", &[(401.0, 0.5)][..]));
    }
}
