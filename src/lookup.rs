//! Searching and reading without a run.

use std::path::PathBuf;

use corrobora_retrieval::documents;
use futures::future::join_all;
use url::Url;

use crate::{Corrobora, Document, Error, Event, Work};

impl Corrobora {
    /// The passages that a Searcher would find: each source's in turn, best first.
    pub fn search(&self, query: impl Into<String>) -> Work<Vec<Document>> {
        let (shared, query) = (self.0.clone(), query.into());
        self.0.crew.spawn(|events, _| async move {
            if query.trim().is_empty() {
                return Err(Error::input("the query is empty; give some words to search for"));
            }
            let limit = shared.settings.method()?.results_per_search;
            let (sources, warnings) = shared.shelves.sources(&shared.settings.sources, &events).await?;
            warnings.into_iter().for_each(|warning| events.send(Event::warning(warning)));
            let results =
                join_all((0..sources.source_infos().len()).map(|at| sources.search(at, &query, limit))).await;
            let errors: Vec<String> =
                results.iter().filter_map(|result| Some(result.as_ref().err()?.to_string())).collect();
            if errors.len() == results.len() {
                return Err(Error::failed(errors.join(". ")));
            }
            errors.into_iter().for_each(|error| events.send(Event::warning(error)));
            Ok(results.into_iter().flatten().flatten().collect())
        })
    }

    /// The text of a file or a web page, as Readers get it.
    ///
    /// The place is trusted: it may be any file, or any host. Do not pass what a stranger typed.
    pub fn read(&self, file_or_url: impl Into<String>) -> Work<Document> {
        let (shared, place) = (self.0.clone(), file_or_url.into());
        self.0.crew.spawn(|events, _| async move {
            let path = match place.contains("://").then(|| Url::parse(place.trim())) {
                None => PathBuf::from(place),
                Some(Ok(url)) if matches!(url.scheme(), "http" | "https") => {
                    let web = shared.shelves.web(&shared.settings.sources)?;
                    return web.fetch_for_user(url.as_str()).await.map_err(Error::failed);
                }
                Some(url) => {
                    let file =
                        url.ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
                    file.ok_or_else(|| {
                        Error::input(format!("{place} is neither a file nor an http or https URL"))
                    })?
                }
            };
            let read = tokio::task::spawn_blocking(move || documents::read_file(&path)).await;
            let (document, warnings) = read.map_err(Error::failed)?.map_err(Error::input)?;
            warnings.into_iter().for_each(|warning| events.send(Event::warning(warning)));
            Ok(document)
        })
    }
}
