//! Searching and reading without a run.

use std::path::PathBuf;

use corrobora_retrieval::documents;
use futures::future::join_all;
use url::Url;

use crate::event::send_warnings;
use crate::work::blocking;
use crate::{Corrobora, Document, Error, Work};

impl Corrobora {
    /// The passages that a Searcher would find: each source's in turn, best first.
    pub fn search(&self, query: impl Into<String>) -> Work<Vec<Document>> {
        let inner = self.0.clone();
        let query = query.into();
        self.0.tasks.spawn(|events, _| async move {
            if query.trim().is_empty() {
                return Err(Error::input("the query is empty; give some words to search for"));
            }
            let limit = inner.settings.research_config()?.results_per_search;
            let (sources, warnings) = inner.sources.open(&inner.settings.sources, &events).await?;
            send_warnings(&events, warnings);
            send_warnings(
                &events,
                (0..sources.source_infos().len()).filter_map(|index| sources.query_warning(index, &query)),
            );
            let results =
                join_all((0..sources.source_infos().len()).map(|index| sources.search(index, &query, limit)))
                    .await;
            let errors: Vec<String> =
                results.iter().filter_map(|result| Some(result.as_ref().err()?.to_string())).collect();
            if errors.len() == results.len() {
                return Err(Error::failed(errors.join(". ")));
            }
            send_warnings(&events, errors);
            Ok(results.into_iter().flatten().flatten().collect())
        })
    }

    /// The text of a file or a web page, as Readers get it.
    ///
    /// The location is trusted: it may be any file, or any host. Do not pass what a stranger typed.
    pub fn read(&self, file_or_url: impl Into<String>) -> Work<Document> {
        let inner = self.0.clone();
        let location = file_or_url.into();
        self.0.tasks.spawn(|events, _| async move {
            let path = match location.contains("://").then(|| Url::parse(location.trim())) {
                None => PathBuf::from(location),
                Some(Ok(url)) if matches!(url.scheme(), "http" | "https") => {
                    let web = inner.sources.web(&inner.settings.sources)?;
                    return web.fetch_for_user(url.as_str()).await.map_err(Error::failed);
                }
                Some(url) => {
                    let file =
                        url.ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
                    file.ok_or_else(|| {
                        Error::input(format!("{location} is neither a file nor an http or https URL"))
                    })?
                }
            };
            let (document, warnings) =
                blocking(move || documents::read_file(&path).map_err(Error::input)).await?;
            send_warnings(&events, warnings);
            Ok(document)
        })
    }
}
