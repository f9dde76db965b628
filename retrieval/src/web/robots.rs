//! Parses and caches robots.txt as RFC 9309 defines it, with `Crawl-delay`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use url::{Position, Url};

use super::REMEMBERED_HOSTS;
use crate::SourceError;

pub(super) const PRODUCT_TOKEN: &str = "Corrobora";
pub(super) const MAX_BYTES: usize = 512 << 10;
const RULES_TTL: Duration = Duration::from_secs(24 * 3600);
/// A site whose rules cannot be fetched is closed for this long.
const FAILURE_TTL: Duration = Duration::from_secs(60);
const MAX_DELAY: Duration = Duration::from_secs(60);

type Lookup = Result<Arc<Rules>, SourceError>;

/// Each site's rules with the time at which they expire. Concurrent lookups of a site share one fetch.
pub(super) struct RulesCache(quick_cache::sync::Cache<String, (Instant, Lookup)>);

impl RulesCache {
    pub fn new() -> Self {
        Self(quick_cache::sync::Cache::new(REMEMBERED_HOSTS))
    }

    pub async fn get(&self, site: &str, fetch: impl Future<Output = Result<Rules, SourceError>>) -> Lookup {
        self.0.remove_if(site, |(expires, _)| *expires <= Instant::now());
        let load = async {
            let lookup = fetch.await.map(Arc::new);
            let ttl = if lookup.is_ok() { RULES_TTL } else { FAILURE_TTL };
            Ok::<_, Infallible>((Instant::now() + ttl, lookup))
        };
        let Ok((_, lookup)) = self.0.get_or_insert_async(site, load).await;
        lookup
    }
}

#[derive(Default)]
pub(super) struct Rules {
    /// Each path pattern, and whether it allows or disallows.
    patterns: Vec<(String, bool)>,
    pub delay: Duration,
}

impl Rules {
    pub fn parse(text: &str) -> Self {
        // The first entry holds the rules for this program, the second those for all. Each is `None` until a group
        // names it.
        let mut rules: [Option<Self>; 2] = [None, None];
        let mut in_group = [false; 2];
        let mut in_agent_lines = false;
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
        for (key, value) in lines.filter_map(|line| line.split('#').next()?.split_once(':')) {
            let key = key.trim().to_ascii_lowercase();
            let value = value.trim();
            if key == "user-agent" {
                let token = value.split(|c: char| !c.is_ascii_alphabetic() && c != '-' && c != '_').next();
                let named =
                    [token.is_some_and(|token| token.eq_ignore_ascii_case(PRODUCT_TOKEN)), value == "*"];
                in_group = [0, 1].map(|at| named[at] || in_agent_lines && in_group[at]);
                in_agent_lines = true;
            }
            let is_rule = key == "allow" || key == "disallow";
            in_agent_lines &= !is_rule;
            for (rules, _) in rules.iter_mut().zip(in_group).filter(|(_, applies)| *applies) {
                let rules = rules.get_or_insert_default();
                if is_rule && !value.is_empty() {
                    rules.patterns.push((normalised(value), key == "allow"));
                } else if key == "crawl-delay" {
                    let delay =
                        value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                    rules.delay = delay.unwrap_or_default().min(MAX_DELAY);
                }
            }
        }
        rules.into_iter().flatten().next().unwrap_or_default()
    }

    pub fn allows_url(&self, url: &Url) -> bool {
        let path = normalised(&url[Position::BeforePath..Position::AfterQuery]);
        let matching = self.patterns.iter().filter(|(pattern, _)| matches(pattern, &path));
        let longest = matching.map(|(pattern, allows)| (pattern.len(), *allows)).max();
        url.path() == "/robots.txt" || longest.is_none_or(|(_, allows)| allows)
    }
}

/// Percent-encodes every byte that is not printable ASCII, and decodes every unreserved character.
fn normalised(path: &str) -> String {
    let mut normal = String::new();
    let mut rest = path.as_bytes();
    while let [first, after @ ..] = rest {
        let digits =
            after.get(..2).filter(|digits| *first == b'%' && digits.iter().all(u8::is_ascii_hexdigit));
        let escaped = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let byte = escaped.unwrap_or(*first);
        if byte.is_ascii_alphanumeric()
            || b"-._~".contains(&byte)
            || escaped.is_none() && byte.is_ascii_graphic()
        {
            normal.push(byte.into());
        } else {
            normal += &format!("%{byte:02X}");
        }
        rest = &after[if escaped.is_some() { 2 } else { 0 }..];
    }
    normal
}

fn matches(pattern: &str, path: &str) -> bool {
    let (pattern, is_anchored) =
        pattern.strip_suffix('$').map_or((pattern, false), |pattern| (pattern, true));
    let mut parts = pattern.split('*');
    let Some(rest) = path.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let last = if is_anchored { parts.next_back() } else { Some("") };
    let rest = parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some_and(|rest| last.map_or(rest.is_empty(), |last| rest.ends_with(last)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed<'a>(robots: &str, paths: &'a str) -> Vec<&'a str> {
        let rules = Rules::parse(robots);
        paths
            .split(' ')
            .filter(|path| rules.allows_url(&format!("http://a.test{path}").parse().unwrap()))
            .collect()
    }

    #[test]
    fn the_longest_rule_wins_and_a_tie_allows() {
        let robots = "Disallow: /\nUSER-AGENT: * # all\r\nDisallow: /a\nAllow: /a/b\nDisallow: /t\nAllow: /t\n\
            Disallow: /*.pdf$\nDisallow: /*?id=\nDisallow: /é\nDisallow: /%7Ex$\nDisallow:";
        let paths = "/ /a /A /a/bc /t /x.pdf /x.pdf2 /p?id=7 /%c3%a9 /~x /~xy";
        assert_eq!(allowed(robots, paths), ["/", "/A", "/a/bc", "/t", "/x.pdf2", "/~xy"]);
    }

    #[test]
    fn groups_that_name_us_are_merged_and_replace_the_general_one() {
        let robots = "User-agent: *\nDisallow: /\n\nUser-agent: corrobora/1\nSitemap: x\nUser-agent: other\n\
            Disallow: /a\nUser-agent: corrobora-two\nDisallow: /b\nUser-agent: Corrobora\nDisallow: /c\nCrawl-delay: 2.5";
        assert_eq!(allowed(robots, "/a /b /c"), ["/b"]);
        assert_eq!(Rules::parse(robots).delay, Duration::from_millis(2500));
        assert_eq!(allowed("User-agent: *\nDisallow: /", "/a /robots.txt"), ["/robots.txt"]);
    }
}
