//! Fetches pages through Jina Reader, which runs their scripts.

use url::{Position, Url};

use super::{Api, AttemptError, Reply};
use crate::{Document, SourceError, dates};

pub(super) async fn read(api: Api<'_>, page: &Url) -> Result<Document, SourceError> {
    let url =
        format!("{}/{}", api.account.base.as_str().trim_end_matches('/'), &page[..Position::AfterQuery]);
    let request =
        |client: &reqwest::Client| api.with_bearer(client.get(&url).header("X-Retain-Images", "none"));
    api.call(request, |reply| parse_reply(reply, page)).await
}

fn parse_reply(reply: &Reply, page: &Url) -> Result<Document, AttemptError> {
    reply.check()?;
    let body = reply.text();
    let (head, text) = body.split_once("Markdown Content:").ok_or_else(|| reply.unexpected())?;
    let field =
        |name: &'static str| head.lines().filter_map(move |line| Some(line.strip_prefix(name)?.trim()));
    // Jina reports the page's own failure as a warning above the text of the error page.
    let failure =
        field("Warning:").find(|warning| warning.contains("returned error") || warning.contains("CAPTCHA"));
    if let Some(cause) = failure.or(text.trim().is_empty().then_some("it has no text")) {
        return Err(AttemptError::Permanent(format!("could not read {page}: {cause}")));
    }
    let title = field("Title:").find(|title| !title.is_empty()).unwrap_or(page.as_str());
    let published = field("Published Time:").find_map(dates::parse);
    let final_url = field("URL Source:").find(|url| url.starts_with("http") && Url::parse(url).is_ok());
    Ok(Document { published, ..Document::new(final_url.unwrap_or(page.as_str()), title, text.trim()) })
}
