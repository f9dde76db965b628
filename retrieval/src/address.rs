//! Decides when two URLs name the same source.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;
use url::form_urlencoded::byte_serialize;

use crate::Document;

const TRACKING_PARAMETERS: [&str; 12] = [
    "fbclid", "gclid", "dclid", "gbraid", "wbraid", "msclkid", "yclid", "igshid", "mc_cid", "mc_eid", "_ga",
    "ref_src",
];

/// Returns the name of a web page's site. Other URLs have none.
pub fn host(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    Some(url.host_str()?.trim_start_matches("www.").to_owned())
}

/// Returns a canonical form that all variants of a page's URL share. Use it to compare URLs, not to open them.
pub fn identity(url: &str) -> String {
    let Some(mut url) = Url::parse(url).ok().filter(|url| !url.cannot_be_a_base()) else {
        return url.trim().to_owned();
    };
    let is_tracking = |name: &str| name.starts_with("utm_") || TRACKING_PARAMETERS.contains(&name);
    // The query is re-encoded as bytes, since older sites use other charsets than UTF-8.
    let reencode = |part: &str| {
        let bytes: Vec<u8> = percent_decode_str(&part.replace('+', " ")).collect();
        byte_serialize(&bytes).collect::<String>()
    };
    let pairs = url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let mut parameters: Vec<String> = pairs
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .filter(|(name, _)| !is_tracking(&name.to_lowercase()))
        .map(|(name, value)| format!("{}={}", reencode(name), reencode(value)))
        .collect();
    parameters.sort();
    url.set_query(Some(&*parameters.join("&")).filter(|query| !query.is_empty()));
    // In single-page sites, a fragment like `#/about` or `#!about` is the page.
    if !url.fragment().is_some_and(|fragment| fragment.starts_with(['/', '!'])) {
        url.set_fragment(None);
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    if url.scheme() == "http" {
        let _ = url.set_scheme("https");
    }
    url.into()
}

pub fn unescaped(url: &str) -> String {
    percent_decode_str(url).decode_utf8_lossy().into_owned()
}

/// Makes a URN for a result that has no URL, from its title or else from its text.
pub(crate) fn placeholder_url(service: &str, document: &Document) -> String {
    let digest = blake3::hash(document.text.as_bytes()).to_hex();
    let name = if document.title.is_empty() { &digest[..16] } else { &document.title };
    format!("urn:{service}:{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_of_one_url_agree_and_other_pages_do_not() {
        let page = identity("https://example.org/mill?a=1&b=2");
        assert_eq!(identity("http://EXAMPLE.org:80/mill/?b=2&utm_source=x&a=1&fbclid=y#history"), page);
        for other in [
            "https://example.org/Mill?a=1&b=2",
            "https://example.org/mill?a=1",
            "https://example.org/mill?a=1&b=2#/x",
        ] {
            assert_ne!(identity(other), page);
        }
        assert_ne!(identity("https://example.org/?q=%B1%B1"), identity("https://example.org/?q=%BE%A9"));
        assert_eq!(identity(" doc 7 "), "doc 7");
    }
}
