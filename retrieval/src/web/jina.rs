//! Pages by way of Jina Reader, which runs their scripts.

use url::{Position, Url};

use super::{Api, Fault, Reply};
use crate::{Document, SourceError, filter};

pub(super) async fn read(api: Api<'_>, page: &Url) -> Result<Document, SourceError> {
    let url =
        format!("{}/{}", api.account.base.as_str().trim_end_matches('/'), &page[..Position::AfterQuery]);
    let request = |client: &reqwest::Client| {
        let request = client.get(&url).header("X-Retain-Images", "none");
        api.key().iter().fold(request, |request, key| request.bearer_auth(key))
    };
    api.call(request, |reply| document(reply, page)).await
}

fn document(reply: &Reply, page: &Url) -> Result<Document, Fault> {
    reply.check()?;
    let body = reply.text();
    let (head, text) = body.split_once("Markdown Content:").ok_or_else(|| reply.unexpected())?;
    let stated =
        |name: &'static str| head.lines().filter_map(move |line| Some(line.strip_prefix(name)?.trim()));
    // The page's own failure comes as a warning above its error page.
    let failure =
        stated("Warning:").find(|warning| warning.contains("returned error") || warning.contains("CAPTCHA"));
    if let Some(cause) = failure.or(text.trim().is_empty().then_some("it has no text")) {
        return Err(Fault::Failed(format!("could not read {page}: {cause}")));
    }
    let title = stated("Title:").find(|title| !title.is_empty()).unwrap_or(page.as_str());
    let published = stated("Published Time:").find_map(filter::published);
    let reached = stated("URL Source:").find(|url| url.starts_with("http") && Url::parse(url).is_ok());
    Ok(Document { published, ..Document::new(reached.unwrap_or(page.as_str()), title, text.trim()) })
}
