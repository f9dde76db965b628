//! Rebases file URLs, so that a copy of a corpus in another folder returns the same URLs as the original.

use std::path::PathBuf;

use url::Url;

pub(super) fn urls(roots: &[PathBuf]) -> Vec<String> {
    roots.iter().map(|root| Url::from_file_path(root).map(String::from).unwrap_or_default()).collect()
}

/// Moves a URL from the root in `from` that holds it to the matching root in `to`. Any other URL is unchanged.
pub(super) fn rebase(url: &str, from: &[String], to: &[String]) -> String {
    let under = |(from, to): (&String, &String)| {
        let rest =
            url.strip_prefix(from).filter(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?']))?;
        Some(format!("{to}{rest}"))
    };
    from.iter().zip(to).find_map(under).unwrap_or_else(|| url.to_owned())
}
