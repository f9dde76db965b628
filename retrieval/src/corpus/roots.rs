//! A file's URL holds its path. A copy of the corpus in another folder gives the original's URLs all the same.

use std::path::PathBuf;

use url::Url;

pub(super) fn urls(roots: &[PathBuf]) -> Vec<String> {
    roots.iter().map(|root| Url::from_file_path(root).map(String::from).unwrap_or_default()).collect()
}

/// A URL that is under none of `from` stays as it is.
pub(super) fn moved(url: &str, from: &[String], to: &[String]) -> String {
    let under = |(from, to): (&String, &String)| {
        let rest =
            url.strip_prefix(from).filter(|rest| rest.is_empty() || rest.starts_with(['/', '#', '?']))?;
        Some(format!("{to}{rest}"))
    };
    from.iter().zip(to).find_map(under).unwrap_or_else(|| url.to_owned())
}
