//! Restricts the sites and dates that a run may draw on.

use serde::Serialize;
use url::{Host, Url};

use crate::Document;
use crate::dates::day_range;

/// Limits on where and when results come from.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Filter {
    /// If this is not empty, web results come only from these domains and their subdomains.
    pub domains: Vec<String>,
    /// No result comes from these or their subdomains.
    pub excluded_domains: Vec<String>,
    /// The first day, as `2024-03-09`.
    pub since: Option<String>,
    /// The last day.
    pub until: Option<String>,
}

impl Filter {
    /// Whether the document passes. Domains restrict only web addresses. With a date limit, an undated document fails.
    pub fn admits(&self, document: &Document) -> bool {
        let is_in_range = document.published.as_deref().and_then(day_range).is_some_and(|(first, last)| {
            self.since.as_ref().is_none_or(|since| first.to_string() >= *since)
                && self.until.as_ref().is_none_or(|until| last.to_string() <= *until)
        });
        (is_in_range || !self.limits_dates()) && self.admits_url(&document.url)
    }

    /// Whether it has a first or a last day.
    pub fn limits_dates(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// Lets a document pass unless its date rules it out, because an exact date is checked at another point. That holds
    /// for a result before its page is fetched, and for the page of a result that was admitted.
    pub(crate) fn may_admit(&self, document: &Document) -> bool {
        let overlaps = document.published.as_deref().and_then(day_range).is_none_or(|(first, last)| {
            self.since.as_ref().is_none_or(|since| last.to_string() >= *since)
                && self.until.as_ref().is_none_or(|until| first.to_string() <= *until)
        });
        overlaps && self.admits_url(&document.url)
    }

    /// Whether the domains allow this address.
    pub fn admits_url(&self, url: &str) -> bool {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.as_ref().and_then(Url::host_str).is_none_or(|host| {
            let covers_host = |domain: &String| {
                let subdomain = host.trim_end_matches('.').strip_suffix(domain);
                subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
            };
            (self.domains.is_empty() || self.domains.iter().any(covers_host))
                && !self.excluded_domains.iter().any(covers_host)
        })
    }

    /// Formats both ends of the date range, for services that accept no open range.
    pub(crate) fn dates(&self, format: &str) -> Option<(String, String)> {
        self.since.as_ref().or(self.until.as_ref())?;
        let written = |day: &Option<String>, otherwise| {
            Some(day_range(day.as_deref().unwrap_or(otherwise))?.0.format(format).to_string())
        };
        Some((written(&self.since, "1900-01-01")?, written(&self.until, "2099-12-31")?))
    }
}

/// Builds a filter from the user's settings.
pub fn parse(
    domains: &[String],
    excluded_domains: &[String],
    since: Option<&str>,
    until: Option<&str>,
) -> Result<Filter, String> {
    let days = |key, text: &str| {
        let advice = "give a date such as 2024-03-09, 2024-03 or 2024";
        day_range(text.trim()).ok_or(format!("the setting `{key}` is `{text}`; {advice}"))
    };
    let since = since.map(|text| days("since", text)).transpose()?.map(|(first, _)| first.to_string());
    let until = until.map(|text| days("until", text)).transpose()?.map(|(_, last)| last.to_string());
    if since.as_ref().zip(until.as_ref()).is_some_and(|(since, until)| since > until) {
        return Err("the setting `since` is later than the setting `until`, so nothing could be found".into());
    }
    let all = |written: &[String]| written.iter().map(|text| domain(text)).collect::<Result<_, _>>();
    Ok(Filter { domains: all(domains)?, excluded_domains: all(excluded_domains)?, since, until })
}

fn domain(written: &str) -> Result<String, String> {
    let bare = written.trim().split_once("://").map_or(written.trim(), |(_, rest)| rest);
    let host = Host::parse(bare.trim_end_matches('/').trim_start_matches("*.").trim_matches('.'));
    let is_plain = |host: &String| host.chars().all(|c| c.is_ascii_alphanumeric() || "-._[]:".contains(c));
    let host = host.ok().map(|host| host.to_string()).filter(is_plain);
    host.ok_or_else(|| format!("`{written}` is not a domain; give one such as example.org, with no path"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_covers_its_subdomains_and_does_not_restrict_files() {
        let filter =
            parse(&["https://Example.org/".into()], &["ads.example.org".into()], None, None).unwrap();
        let admits = |url| filter.admits(&Document::new(url, "", ""));
        assert!(admits("http://www.example.org./a") && admits("file:///notes.md"));
        assert!(!admits("https://notexample.org") && !admits("https://x.ads.example.org"));
        for wrong in ["example.org/news", "a.org OR b.org", "a.org,b.org", ""] {
            assert!(domain(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_date_is_admitted_only_if_all_its_days_are_known_to_be_in_range() {
        let filter = parse(&[], &[], Some("2020-06"), Some("2024-02")).unwrap();
        assert_eq!(filter.dates("%Y%m%d"), Some(("20200601".into(), "20240229".into())));
        let admits = |date| {
            filter.admits(&Document { published: crate::dates::parse(date), ..Document::new("u", "", "") })
        };
        assert!(["2021", "2024-02-29T23:00:00Z", "Jun 1, 2020"].into_iter().all(admits));
        let outside =
            ["2019", "2020", "3 days ago", "2020-05", "1 March 2024", "Fri, 01 Mar 2024 10:00:00 GMT"];
        assert!(!outside.into_iter().any(admits));
        assert!(parse(&[], &[], Some("01/02/2024"), None).unwrap_err().contains("the setting `since`"));
        assert!(parse(&[], &[], Some("2024"), Some("2023")).is_err());
    }
}
