//! PubMed's E-utilities: one request finds the ids, and a second their abstracts.

use roxmltree::Node;

use super::{Query, SearchResult, id, list};
use crate::web::{Api, AttemptError, Reply};
use crate::words::one_line;
use crate::xml::{self, find_all, text_at};
use crate::{Document, SearchRequest, SourceError, dates};

pub(super) async fn search(api: Api<'_>, query: &Query, request: &SearchRequest) -> SearchResult {
    let send = |terms: String| async move {
        let mut parameters = vec![
            ("term", terms),
            ("retmode", "json".into()),
            ("sort", "relevance".into()),
            ("retmax", request.limit.min(200).to_string()),
        ];
        if let Some((since, until)) = request.filter.dates("%Y/%m/%d") {
            parameters.extend([("datetype", "pdat".into()), ("mindate", since), ("maxdate", until)]);
        }
        get(api, "/esearch.fcgi", &parameters, read_ids).await
    };
    let ids = query.all_then_any("", send).await?;
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut papers =
        get(api, "/efetch.fcgi", &[("id", ids.join(",")), ("retmode", "xml".into())], read_papers).await?;
    papers.sort_by_key(|paper| ids.iter().position(|id| paper.url == link(id)));
    Ok(papers)
}

async fn get<T>(
    api: Api<'_>,
    path: &str,
    parameters: &[(&str, String)],
    read: fn(&Reply) -> Result<T, AttemptError>,
) -> Result<T, SourceError> {
    let email = api.web.config.contact.as_deref().filter(|contact| contact.contains('@'));
    let common =
        [("db", Some("pubmed")), ("tool", Some("corrobora")), ("email", email), ("api_key", api.key())];
    let read = |reply: &Reply| match reply.status {
        400 if reply.text().contains("API key") => Err(reply.fatal()),
        _ => read(reply),
    };
    api.call(|client| client.get(api.url(path)).query(&common).query(parameters), read).await
}

fn read_ids(reply: &Reply) -> Result<Vec<String>, AttemptError> {
    let found = &reply.json(&["esearchresult"])?["esearchresult"];
    if !found["ERROR"].is_null() || !found["idlist"].is_array() {
        return Err(reply.unexpected());
    }
    Ok(list(&found["idlist"]).filter_map(id).collect())
}

fn read_papers(reply: &Reply) -> Result<Vec<Document>, AttemptError> {
    reply.check()?;
    let body = reply.text();
    let tree = xml::parse(&body).map_err(|_| reply.unexpected())?;
    let set = tree.root_element();
    if !set.has_tag_name("PubmedArticleSet") || set.first_element_child().is_none() {
        return Err(reply.unexpected());
    }
    let articles = find_all(set, "PubmedArticle/MedlineCitation").into_iter().filter_map(|citation| {
        let article = *find_all(citation, "Article").first()?;
        Some(document(citation, article, "Journal/JournalIssue/PubDate"))
    });
    let books = find_all(set, "PubmedBookArticle/BookDocument").into_iter();
    Ok(articles.chain(books.map(|book| document(book, book, "Book/PubDate"))).collect())
}

fn document(citation: Node, article: Node, date: &str) -> Document {
    let title = Some(text_at(article, "ArticleTitle")).filter(|title| !title.is_empty());
    let title = title.unwrap_or_else(|| text_at(article, "Book/BookTitle"));
    let sections = find_all(article, "Abstract/AbstractText");
    let sections = Vec::from_iter(sections.into_iter().map(|section| one_line(&xml::text(section))));
    let text = if sections.is_empty() { title.clone() } else { sections.join("\n\n") };
    // A paper is usually online before it is in print, but old issues were put online later.
    let published = match (date_at(article, "ArticleDate"), date_at(article, date)) {
        (Some(online), Some(printed)) => dates::refined(Some(printed.min(online.clone())), Some(online)),
        (online, printed) => online.or(printed),
    };
    Document { published, ..Document::new(link(&text_at(citation, "PMID")), title, text) }
}

/// A date has a year, and may have a month and a day. Of a season or a range, only the year is used.
fn date_at(article: Node, path: &str) -> Option<String> {
    let [year, month, day, range] =
        ["Year", "Month", "Day", "MedlineDate"].map(|part| text_at(article, &format!("{path}/{part}")));
    let separator = if month.starts_with(|c: char| c.is_ascii_digit()) { "-" } else { " " };
    let parts = Vec::from_iter([&*year, &*month, &*day].into_iter().take_while(|part| !part.is_empty()));
    dates::parse(&parts.join(separator)).or_else(|| dates::parse(range.get(..4).unwrap_or(&year)))
}

fn link(id: &str) -> String {
    format!("https://pubmed.ncbi.nlm.nih.gov/{id}/")
}
