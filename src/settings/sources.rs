//! What is searched, and how the network is used for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use corrobora_retrieval::filter::{self, Filter};
use corrobora_retrieval::secrets;
use corrobora_retrieval::services::JINA;
use corrobora_retrieval::web::{Cache, CacheMode, WebConfig};
use serde::{Deserialize, Serialize};
use url::Url;

use super::services::ServiceOptions;
use super::{Span, fill, one_or_many};
use crate::Error;

const DEFAULT_SERVICE: &str = "wikipedia";
const OPENS_RESULTS: bool = true;
const CACHE_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const WEB_TIMEOUT: Duration = Duration::from_secs(30);
/// A tool call as a whole has five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const PAGE_SPACING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SourceSettings {
    #[serde(deserialize_with = "one_or_many")]
    pub corpus: Option<Vec<PathBuf>>,
    /// Each is `NAME` or `NAME=ADDRESS`.
    #[serde(deserialize_with = "one_or_many")]
    pub search: Option<Vec<String>>,
    pub services: BTreeMap<String, ServiceOptions>,
    #[serde(deserialize_with = "one_or_many")]
    pub domain: Option<Vec<String>>,
    #[serde(deserialize_with = "one_or_many")]
    pub exclude_domain: Option<Vec<String>>,
    pub since: Option<String>,
    pub until: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub allow_host: Option<Vec<String>>,
    pub contact: Option<String>,
    pub open_results: Option<bool>,
    pub jina: Option<bool>,
    pub web_timeout: Option<Span>,
    pub page_spacing: Option<Span>,
    pub cache: Option<CacheMode>,
    pub cache_expiry: Option<Span>,
    pub cache_folder: Option<PathBuf>,
    /// Where the commands of MCP servers run: the working folder in which they were named.
    #[serde(skip)]
    pub command_folder: Option<PathBuf>,
    /// Files and folders of the corpus that an experiment or a training must not search.
    #[serde(skip)]
    pub withheld: Vec<PathBuf>,
}

impl SourceSettings {
    pub(super) fn defaults() -> Self {
        let search = Some(vec![DEFAULT_SERVICE.into()]);
        Self { search, open_results: Some(OPENS_RESULTS), jina: Some(false), ..Self::default() }
    }

    /// Moves out the settings that say what is searched, and leaves those that say how.
    pub fn take_sources(&mut self) -> Self {
        Self {
            corpus: self.corpus.take(),
            search: self.search.take(),
            services: std::mem::take(&mut self.services),
            command_folder: self.command_folder.take(),
            withheld: std::mem::take(&mut self.withheld),
            ..Self::default()
        }
    }

    /// Only its domains and dates.
    pub fn filters(&self) -> Self {
        let mut filters = Self::default();
        fill!(filters, self: domain, exclude_domain, since, until);
        filters
    }

    /// A digest that is the same for any pinned settings that search the same files and services.
    pub fn id(&self) -> String {
        let corpus = BTreeSet::from_iter(self.corpus.iter().flatten().map(|path| path.to_string_lossy()));
        let services = self.searched().unwrap_or_default().into_iter();
        let services =
            BTreeMap::from_iter(services.map(|(name, address)| (name, self.service_identity(name, address))));
        blake3::hash(serde_json::json!([corpus, services]).to_string().as_bytes()).to_hex()[..16].to_owned()
    }

    /// Stored sources have lost their keys. If `live` names the same ones, by the stored `id`, it gives them back.
    pub fn recall_keys(&mut self, id: &str, live: &Self) {
        if live.id() == id {
            self.services = live.services.clone();
            for entry in self.search.iter_mut().flatten() {
                let original = live.search.iter().flatten().find(|it| secrets::redacted(it) == *entry);
                *entry = original.unwrap_or(entry).clone();
            }
        }
    }

    /// The URLs of the corpus's folders and files, once it is pinned.
    pub fn corpus_urls(&self) -> Vec<String> {
        self.corpus.iter().flatten().filter_map(|path| Some(Url::from_file_path(path).ok()?.into())).collect()
    }

    pub fn cache(&self, home: &Path) -> Cache {
        Cache {
            folder: self.cache_folder.clone().unwrap_or_else(|| home.join("cache")),
            mode: self.cache.unwrap_or_default(),
            expiry: self.cache_expiry.map_or(CACHE_EXPIRY, |Span(expiry)| expiry),
        }
    }

    /// A layer that names any source names them all, so that `--corpus` alone sends nothing out.
    pub fn over(mut self, lower: &Self) -> Self {
        if self.corpus.is_none() && self.search.is_none() {
            fill!(self, lower: corpus, search, command_folder);
            self.withheld = lower.withheld.clone();
        }
        for (name, options) in &lower.services {
            self.services.entry(name.clone()).or_insert_with(|| options.clone());
        }
        fill!(self, lower: domain, exclude_domain, since, until, allow_host, contact, open_results, jina);
        fill!(self, lower: web_timeout, page_spacing, cache, cache_expiry, cache_folder);
        self
    }

    pub fn are_unnamed(&self) -> bool {
        self.corpus.is_none() && self.search.is_none()
    }

    pub fn corpus_paths(&self) -> Option<&Vec<PathBuf>> {
        self.corpus.as_ref().filter(|paths| !paths.is_empty())
    }

    /// Each name, with the address that came with it.
    pub fn searched(&self) -> Result<Vec<(&str, Option<&str>)>, Error> {
        let mut searched = Vec::from_iter(self.are_unnamed().then_some((DEFAULT_SERVICE, None)));
        for entry in self.search.iter().flatten() {
            let (name, address) = entry
                .split_once('=')
                .map_or((&**entry, None), |(name, address)| (name, Some(address.trim())));
            match searched.iter().find(|(known, _)| *known == name.trim()) {
                None => searched.push((name.trim(), address)),
                Some(&(_, known)) if known == address => {}
                Some(_) => {
                    return Err(Error::input(format!(
                        "--search names {name} twice; give each a [services] table of its own"
                    )));
                }
            }
        }
        if searched.is_empty() && self.corpus_paths().is_none() {
            return Err(Error::input("there is nothing to search; give --corpus or --search"));
        }
        Ok(searched)
    }

    pub fn filter(&self) -> Result<Filter, Error> {
        let (domains, excluded) = (self.domain.as_deref(), self.exclude_domain.as_deref());
        filter::parse(
            domains.unwrap_or_default(),
            excluded.unwrap_or_default(),
            self.since.as_deref(),
            self.until.as_deref(),
        )
        .map_err(Error::input)
    }

    pub fn contact(&self) -> Option<&str> {
        self.contact.as_deref().map(str::trim).filter(|contact| !contact.is_empty())
    }

    pub fn policy(&self, home: &Path) -> Result<WebConfig, Error> {
        let or = |span: Option<Span>, usual| span.map_or(usual, |Span(span)| span);
        let (timeout, page_spacing) =
            (or(self.web_timeout, WEB_TIMEOUT), or(self.page_spacing, PAGE_SPACING));
        if timeout.is_zero() || timeout.max(page_spacing) > LONGEST_WAIT {
            return Err(Error::input(
                "web_timeout must be more than nothing, and it and page_spacing at most 2m",
            ));
        }
        if self.contact().is_some_and(|contact| contact.chars().any(|c| !c.is_ascii_graphic() && c != ' ')) {
            return Err(Error::input("contact must be an email address or a URL, in ASCII"));
        }
        let jina = || self.options_of(JINA.name).account(JINA.name, &JINA, false);
        let allowed_hosts: Result<Vec<_>, String> =
            self.allow_host.iter().flatten().map(|host| host.parse()).collect();
        let mut allowed_hosts = allowed_hosts.map_err(Error::input)?;
        allowed_hosts.sort();
        Ok(WebConfig {
            cache: self.cache(home),
            contact: self.contact().map(str::to_owned),
            allowed_hosts,
            timeout,
            page_spacing,
            opens_results: self.open_results.unwrap_or(OPENS_RESULTS),
            jina: self.jina.unwrap_or(false).then(jina).transpose()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wikipedia_is_searched_only_when_no_layer_names_a_source() {
        let layer = |toml| toml::from_str::<SourceSettings>(toml).unwrap();
        let file = layer("search = ['serper', 'mcp=serve --port=1']");
        assert_eq!(layer("").searched().unwrap(), [("wikipedia", None)]);
        assert_eq!(
            layer("").over(&file).searched().unwrap(),
            [("serper", None), ("mcp", Some("serve --port=1"))]
        );
        assert_eq!(layer("corpus = 'notes'").over(&file).searched().unwrap(), []);
        assert!(layer("corpus = []").searched().is_err());
    }
}
