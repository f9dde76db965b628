//! PubMed's E-utilities: one request finds the ids, and a second their abstracts.

use super::{Found, id, list, query};
use crate::web::{Api, Fault, Reply};
use crate::words::one_line;
use crate::xml::{self, Element};
use crate::{Document, SearchRequest, SourceError, filter};

pub(super) async fn search(api: Api<'_>, request: &SearchRequest) -> Found {
    let ask = |terms: String| async move {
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
    let ids = query::all_then_any(&request.query, "", ask).await?;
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
    read: fn(&Reply) -> Result<T, Fault>,
) -> Result<T, SourceError> {
    let email = api.web.policy.contact.as_deref().filter(|contact| contact.contains('@'));
    let common =
        [("db", Some("pubmed")), ("tool", Some("corrobora")), ("email", email), ("api_key", api.key())];
    let read = |reply: &Reply| match reply.status {
        400 if reply.text().contains("API key") => Err(Fault::Refused(reply.complaint())),
        _ => read(reply),
    };
    api.call(|client| client.get(api.url(path)).query(&common).query(parameters), read).await
}

fn read_ids(reply: &Reply) -> Result<Vec<String>, Fault> {
    let found = &reply.json(&["esearchresult"])?["esearchresult"];
    if !found["ERROR"].is_null() || !found["idlist"].is_array() {
        return Err(reply.unexpected());
    }
    Ok(list(&found["idlist"]).filter_map(id).collect())
}

fn read_papers(reply: &Reply) -> Result<Vec<Document>, Fault> {
    reply.check()?;
    let set = xml::parse(&reply.text()).ok().filter(|root| root.name == "PubmedArticleSet");
    let set = set.filter(|set| set.children().next().is_some()).ok_or_else(|| reply.unexpected())?;
    let articles = set.all("PubmedArticle/MedlineCitation").into_iter().filter_map(|citation| {
        let article = *citation.all("Article").first()?;
        Some(document(citation, article, "Journal/JournalIssue/PubDate"))
    });
    let books = set
        .all("PubmedBookArticle/BookDocument")
        .into_iter()
        .map(|book| document(book, book, "Book/PubDate"));
    Ok(articles.chain(books).collect())
}

fn document(citation: &Element, article: &Element, date: &str) -> Document {
    let title = Some(article.line_at("ArticleTitle")).filter(|title| !title.is_empty());
    let title = title.unwrap_or_else(|| article.line_at("Book/BookTitle"));
    let sections: Vec<String> =
        article.all("Abstract/AbstractText").iter().map(|part| one_line(&part.text())).collect();
    let text = if sections.is_empty() { title.clone() } else { sections.join("\n\n") };
    // The rest of the date may be a season or a range. One that appeared online first has two.
    let dated = article.line_at(&format!("{date}/Year")) + &article.line_at(&format!("{date}/MedlineDate"));
    let online = article.line_at("ArticleDate/Year");
    let published =
        dated.get(..4).filter(|year| online.is_empty() || online == *year).and_then(filter::published);
    Document { published, ..Document::new(link(&citation.line_at("PMID")), title, text) }
}

fn link(id: &str) -> String {
    format!("https://pubmed.ncbi.nlm.nih.gov/{id}/")
}
