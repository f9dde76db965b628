//! Routes for the training folders that the operator named. Clients refer to a folder by its index, never its path.

use axum::routing::get;
use axum::{Json, Router};
use corrobora::{Corrobora, Error};
use schemars::JsonSchema;
use serde::Serialize;

use super::flags::ServerFlags;

#[derive(Clone, Serialize, JsonSchema)]
pub struct ListedTraining {
    id: usize,
    name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Training {
    #[cfg(feature = "train")]
    curves: Vec<corrobora::Curve>,
    #[cfg(feature = "train")]
    rubrics: Vec<corrobora::RubricStep>,
}

#[cfg(feature = "train")]
pub async fn routes(corrobora: Corrobora, flags: &ServerFlags) -> Result<Router, Error> {
    use axum::extract::Path;
    use axum::http::{StatusCode, Uri};

    use crate::cli::http::{ApiError, query_parameter};

    const MAX_RUBRIC_STEPS: usize = 50;

    let folders = flags.training.clone();
    let mut listed = Vec::new();
    for (id, folder) in folders.iter().enumerate() {
        // A folder that holds no training is rejected at start-up.
        corrobora.curves(folder).await?;
        let path = folder.canonicalize().unwrap_or_default();
        listed
            .push(ListedTraining { id, name: path.file_name().unwrap_or_default().to_string_lossy().into() });
    }
    let get_training = async move |Path(id): Path<String>, uri: Uri| {
        let Some(folder) = id.parse().ok().and_then(|id: usize| folders.get(id)) else {
            return Err(ApiError::new(StatusCode::NOT_FOUND, "there is no training of that id"));
        };
        let question = query_parameter(&uri, "question").unwrap_or_default();
        let mut rubrics = corrobora.latest_rubrics(folder, question, MAX_RUBRIC_STEPS).await?;
        rubrics.reverse();
        Ok(Json(Training { curves: corrobora.curves(folder).await?, rubrics }))
    };
    Ok(Router::new()
        .route("/api/trainings", get(Json(listed)))
        .route("/api/trainings/{id}", get(get_training)))
}

#[cfg(not(feature = "train"))]
pub async fn routes(_: Corrobora, _: &ServerFlags) -> Result<Router, Error> {
    Ok(Router::new().route("/api/trainings", get(Json(Vec::<ListedTraining>::new()))))
}
