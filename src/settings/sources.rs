//! What is searched, and how the network is used for it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use corrobora_retrieval::filter::{self, Filter};
use corrobora_retrieval::secrets;
use corrobora_retrieval::services::JINA;
use corrobora_retrieval::web::{Cache, CacheMode, WebConfig};
use serde::{Deserialize, Deserializer};
use url::Url;

use super::durations::HumanDuration;
use super::group::setting_group;
use super::services::ServiceOptions;
use crate::Error;

const DEFAULT_SERVICE: &str = "wikipedia";
const OPENS_RESULTS: bool = true;
const CACHE_EXPIRY: Duration = Duration::from_secs(24 * 3600);
const WEB_TIMEOUT: Duration = Duration::from_secs(30);
/// This leaves time for a retry within the five minutes that a whole tool call has.
const MAX_WAIT: Duration = Duration::from_secs(120);
const PAGE_SPACING: Duration = Duration::from_secs(1);

setting_group! {
    pub(crate) struct SourceSettings {
        #[serde(deserialize_with = "one_or_many")]
        corpus: Vec<PathBuf> = (NeedsTrust, MustMatch);
        /// Each is `NAME` or `NAME=ADDRESS`. An experiment compares their names and a digest of each address.
        #[serde(deserialize_with = "one_or_many")]
        search: Vec<String> = (NeedsTrust, MayChange);
        #[serde(deserialize_with = "one_or_many")]
        domain: Vec<String> = (Harmless, MustMatch);
        #[serde(deserialize_with = "one_or_many")]
        exclude_domain: Vec<String> = (Harmless, MustMatch);
        since: String = (Harmless, MustMatch);
        until: String = (Harmless, MustMatch);
        #[serde(deserialize_with = "one_or_many")]
        allow_host: Vec<String> = (NeedsTrust, MayChange);
        contact: String = (NeedsTrust, MayChange);
        open_results: bool = (NeedsTrust, MustMatch);
        jina: bool = (NeedsTrust, MustMatch);
        web_timeout: HumanDuration = (Harmless, MayChange);
        page_spacing: HumanDuration = (NeedsTrust, MayChange);
        cache: CacheMode = (NeedsTrust, MayChange);
        cache_expiry: HumanDuration = (NeedsTrust, MayChange);
        cache_folder: PathBuf = (NeedsTrust, MayChange);
    } and {
        pub services: BTreeMap<String, ServiceOptions>,
        /// The working folder in which the commands of MCP servers were named. They run there.
        #[serde(skip)]
        pub command_folder: Option<PathBuf>,
        /// Files and folders of the corpus that an experiment or a training must not search.
        #[serde(skip)]
        pub withheld: Vec<PathBuf>,
    }
}

fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<Vec<T>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum OneOrMany<T> {
        One(T),
        Many(Option<Vec<T>>),
    }
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(one) => Some(vec![one]),
        OneOrMany::Many(many) => many,
    })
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

    /// A layer with only the domains and dates.
    pub fn filters(&self) -> Self {
        let Self { domain, exclude_domain, since, until, .. } = self.clone();
        Self { domain, exclude_domain, since, until, ..Self::default() }
    }

    /// A digest that is the same for any pinned settings that search the same files and services.
    pub fn id(&self) -> String {
        let corpus = BTreeSet::from_iter(self.corpus.iter().flatten().map(|path| path.to_string_lossy()));
        let services = self.searched().unwrap_or_default().into_iter();
        let services =
            BTreeMap::from_iter(services.map(|(name, address)| (name, self.service_identity(name, address))));
        blake3::hash(serde_json::json!([corpus, services]).to_string().as_bytes()).to_hex()[..16].to_owned()
    }

    /// Gives stored sources their keys back, if `live` names the same sources as the stored `id`.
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
            expiry: self.cache_expiry.map_or(CACHE_EXPIRY, |HumanDuration(expiry)| expiry),
        }
    }

    /// A layer that names any source names them all, so that `--corpus` alone sends nothing out.
    pub fn over(mut self, lower: &Self) -> Self {
        let mut lower = lower.clone();
        for (name, options) in std::mem::take(&mut lower.services) {
            self.services.entry(name).or_insert(options);
        }
        if self.are_unnamed() {
            self.command_folder = self.command_folder.or(lower.command_folder.take());
            self.withheld = std::mem::take(&mut lower.withheld);
        } else {
            lower.take_sources();
        }
        self.fill_from(&lower);
        self
    }

    pub fn are_unnamed(&self) -> bool {
        self.corpus.is_none() && self.search.is_none()
    }

    pub fn corpus_paths(&self) -> Option<&Vec<PathBuf>> {
        self.corpus.as_ref().filter(|paths| !paths.is_empty())
    }

    /// The name of each service that is searched, with the address that was given after it.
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
        filter::parse(
            self.domain.as_deref().unwrap_or_default(),
            self.exclude_domain.as_deref().unwrap_or_default(),
            self.since.as_deref(),
            self.until.as_deref(),
        )
        .map_err(Error::input)
    }

    pub fn contact(&self) -> Option<&str> {
        self.contact.as_deref().map(str::trim).filter(|contact| !contact.is_empty())
    }

    pub fn web_config(&self, home: &Path) -> Result<WebConfig, Error> {
        let timeout = self.web_timeout.map_or(WEB_TIMEOUT, |timeout| timeout.0);
        let page_spacing = self.page_spacing.map_or(PAGE_SPACING, |spacing| spacing.0);
        if timeout.is_zero() || timeout.max(page_spacing) > MAX_WAIT {
            return Err(Error::input("web_timeout must be above zero, and it and page_spacing at most 2m"));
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
