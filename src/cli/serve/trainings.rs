//! The training folders that the operator named. Requests know them by number alone.

use axum::routing::get;
use axum::{Json, Router};
use corrobora::{Corrobora, Error};
use serde_json::json;

use super::ServerFlags;

#[cfg(feature = "train")]
pub async fn routes(corrobora: &Corrobora, flags: &ServerFlags) -> Result<Router, Error> {
    use axum::extract::{Path, RawQuery};
    use axum::http::StatusCode;

    use super::routes::parameter;
    use crate::cli::http::Refusal;

    const LATEST_RUBRICS: usize = 50;

    let (corrobora, folders, mut listed) = (corrobora.clone(), flags.training.clone(), Vec::new());
    for (id, folder) in folders.iter().enumerate() {
        corrobora.curves(folder).await?;
        let whole = folder.canonicalize().unwrap_or_default();
        listed.push(json!({"id": id, "name": whole.file_name().unwrap_or_default().to_string_lossy()}));
    }
    let view = async move |Path(id): Path<String>, query: RawQuery| {
        let unknown = || Refusal(StatusCode::NOT_FOUND, "there is no training of that id".into());
        let folder = id.parse().ok().and_then(|id: usize| folders.get(id)).ok_or_else(unknown)?;
        let words = parameter(&query, "question").unwrap_or_default();
        let mut rubrics = corrobora.latest_rubrics(folder, words, LATEST_RUBRICS).await?;
        rubrics.reverse();
        Ok::<_, Refusal>(Json(json!({"curves": corrobora.curves(folder).await?, "rubrics": rubrics})))
    };
    Ok(Router::new().route("/api/trainings", get(Json(listed))).route("/api/trainings/{id}", get(view)))
}

#[cfg(not(feature = "train"))]
pub async fn routes(_: &Corrobora, _: &ServerFlags) -> Result<Router, Error> {
    Ok(Router::new().route("/api/trainings", get(Json(json!([])))))
}
