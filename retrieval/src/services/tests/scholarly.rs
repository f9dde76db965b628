//! Wikipedia, the scholarly services and Search-R1.

use serde_json::json;

use super::*;
use crate::testing::pdf;

#[tokio::test]
async fn wikipedia_loosens_a_query_that_finds_nothing_and_opens_whole_articles() {
    let server = Loopback::start(|call| {
        let whole = "A mill.\n\n== Fire ==\nIt burned.";
        let pages = match parameters(call, ["gsrsearch", "titles"]) {
            ["", "Ulvay Mill?"] => json!({"7": {"title": "Ulvay Mill?", "extract": whole}}),
            ["", title] => json!({"-1": {"title": title, "missing": ""}}),
            [terms, _] if terms.contains("AND") => return Answer::json(json!({"batchcomplete": ""})),
            _ => json!({"3": {"title": "Fire", "index": 2, "extract": "Heat."},
                "7": {"title": "Ulvay Mill?", "index": 1, "extract": "A mill.", "revisions": [{"timestamp": "2023-02-01T09:00:00Z"}]}}),
        };
        Answer::json(json!({"batchcomplete": "", "query": {"pages": pages}}))
    });
    let wikipedia = service(Kind::Wikipedia, &server);
    let mill = server.at("/wiki/Ulvay_Mill%3F");
    let expected = [format!("{mill}|Ulvay Mill?|A mill.|2023-02-01"), server.at("/wiki/Fire|Fire|Heat.|")];
    assert_eq!(found(&wikipedia, &question()).await, expected);
    let calls = server.calls();
    assert_eq!(calls[0].path, "/w/api.php");
    assert_eq!(parameters(&calls[0], ["prop", "rvprop"]), ["extracts|info|revisions", "timestamp"]);
    assert_eq!(calls[0].parameters["gsrsearch"], "ulvay AND water AND mill AND burn");
    assert_eq!(parameters(&calls[1], ["gsrsearch", "exintro"]), ["ulvay OR water OR mill OR burn", "1"]);

    assert_eq!(wikipedia.open(&mill).await.unwrap().unwrap().text, "A mill.\n\n== Fire ==\n\nIt burned.");
    let missing = wikipedia.open(&server.at("/wiki/No_such")).await.unwrap_err();
    assert_eq!(missing.to_string(), "wikipedia has no article called No such");
}

#[tokio::test]
async fn semantic_scholar_gives_a_paper_one_link_and_opens_its_copy() {
    let server = Loopback::start(|call| match &*call.path {
        "/paper/search" => Answer::json(json!({"total": 2, "offset": 0, "data": [
            {"paperId": "a", "title": "Mills", "abstract": "They burn.", "year": 2021, "publicationDate": null,
             "externalIds": {"DOI": "10.1/x", "CorpusId": 42}, "openAccessPdf": {"url": own_url(call, "/copy")}},
            {"paperId": "b", "title": "Bare", "abstract": null, "externalIds": null, "openAccessPdf": {"url": ""}}]})),
        "/snippet/search" => Answer::json(
            json!({"data": [{"snippet": {"text": "Dust ignites."}, "paper": {"corpusId": "42", "title": "Mills"}}]}),
        ),
        "/paper/batch" => {
            Answer::json(json!([{"corpusId": 42, "year": 2021, "publicationDate": "2021-05-06"}]))
        }
        "/paper/CorpusId:42" => Answer::json(
            json!({"paperId": "a", "title": "Mills", "year": 2021, "openAccessPdf": {"url": own_url(call, "/copy")}}),
        ),
        "/copy" => Answer::new(200, pdf(&[&[(72, 700, "In full.")]])),
        _ => Answer::new(404, ""),
    });
    let link = "https://api.semanticscholar.org/CorpusID:42";
    let dated = filtered_question();
    let papers = service(Kind::SemanticScholar, &server);
    let snippets = service(Kind::SemanticScholarSnippets, &server);
    assert_eq!(found(&papers, &dated).await, [format!("{link}|Mills|They burn.|2021")]);
    assert_eq!(found(&snippets, &dated).await, [format!("{link}|Mills|Dust ignites.|2021-05-06")]);
    let calls = server.calls();
    assert_eq!(calls[0].parameters["query"], "When did the Ulvay water mill burn?");
    assert_eq!(calls[0].parameters["publicationDateOrYear"], "2020-03-01:2024-12-31");
    assert_eq!(parameters(&calls[1], ["publicationDateOrYear", "fields"]), ["2020-03-01:2024-12-31", ""]);
    assert_eq!(calls[2].body, json!({"ids": ["CorpusId:42"]}));
    assert_eq!(calls[1].headers["x-api-key"], "s3cret");
    let copy = Document {
        page: Some(1),
        published: Some("2021".into()),
        ..Document::new(link, "Mills", "In full.")
    };
    assert_eq!(papers.open(link).await.unwrap(), Some(copy));
}

#[tokio::test]
async fn arxiv_gives_abstracts_and_opens_the_pdf() {
    let feed = "<?xml version='1.0'?><feed xmlns='http://www.w3.org/2005/Atom'><title>Query</title><entry>\
        <id>LINK</id><title>Mills\n  &amp; fires</title><summary>  Dust with $d&lt;1$\nignites. </summary>\
        <published>2021-05-06T17:00:00Z</published></entry></feed>";
    let server = Loopback::start(move |call| match &*call.path {
        "/api/query" => Answer::new(200, feed.replace("LINK", &own_url(call, "/abs/physics/0101001v2"))),
        "/pdf/physics/0101001v2" => Answer::new(200, pdf(&[&[(72, 700, "In full.")]])),
        _ => Answer::new(404, ""),
    });
    let arxiv = service(Kind::Arxiv, &server);
    let link = server.at("/abs/physics/0101001v2");
    let request = SearchRequest { query: "(mill) ti:\"fire".into(), ..filtered_question() };
    let expected = format!("{link}|Mills & fires|Dust with $d<1$ ignites.|2021-05-06");
    assert_eq!(found(&arxiv, &request).await, [expected]);
    let sent = "(all:mill AND all:ti AND all:fire) AND submittedDate:[202003010000 TO 202412312359]";
    assert_eq!(server.calls()[0].parameters["search_query"], sent);
    let paper = arxiv.open(&link).await.unwrap().unwrap();
    assert_eq!((paper.url, &*paper.text), (link, "In full."));
}

#[tokio::test]
async fn pubmed_fetches_the_abstracts_of_the_ids_in_their_order() {
    let ids = json!({"count": "2", "idlist": ["9", "4"], "errorlist": {"phrasesnotfound": ["ulvay"]}});
    let papers = "<?xml version='1.0'?><!DOCTYPE PubmedArticleSet PUBLIC '-//NLM//DTD' 'pubmed.dtd'><PubmedArticleSet>\
        <PubmedArticle><MedlineCitation><PMID>4</PMID><Article><Journal><JournalIssue><PubDate><MedlineDate>2021 Dec-2022 Jan</MedlineDate>\
        </PubDate></JournalIssue></Journal><ArticleTitle>No abstract.</ArticleTitle></Article></MedlineCitation></PubmedArticle>\
        <PubmedArticle><MedlineCitation><PMID Version='1'>9</PMID><Article><ArticleTitle>Dust and <i>Avena</i>.</ArticleTitle><Abstract>\
        <AbstractText Label='AIM'>CO<sub>2</sub> rose.</AbstractText><AbstractText>p&#x3c;0.05.</AbstractText></Abstract>\
        </Article></MedlineCitation></PubmedArticle></PubmedArticleSet>";
    let server = Loopback::start(move |call| match &*call.path {
        "/esearch.fcgi" => Answer::json(json!({"esearchresult": ids})),
        _ => Answer::new(200, papers),
    });
    let first = "https://pubmed.ncbi.nlm.nih.gov/9/|Dust and Avena.|CO2 rose.\n\np<0.05.|";
    let second = "https://pubmed.ncbi.nlm.nih.gov/4/|No abstract.|No abstract.|2021";
    assert_eq!(found(&service(Kind::Pubmed, &server), &filtered_question()).await, [first, second]);
    let calls = server.calls();
    assert_eq!(parameters(&calls[0], ["db", "email"]), ["pubmed", "ops@example.org"]);
    assert_eq!(parameters(&calls[0], ["mindate", "maxdate"]), ["2020/03/01", "2024/12/31"]);
    assert_eq!(parameters(&calls[1], ["id", "retmode", "api_key"]), ["9,4", "xml", "s3cret"]);
}

#[tokio::test]
async fn search_r1_passages_are_labelled_by_title_with_or_without_scores() {
    let passages = json!([{"document": {"id": "1", "contents": "\"Ulvay Mill\"\nIt burned."}, "score": 0.8}, {"contents": "Fire\nHeat."}]);
    let server = Loopback::start(move |_| Answer::json(json!({"result": [passages]})));
    let expected = ["urn:search-r1:Ulvay%20Mill|Ulvay Mill|It burned.|", "urn:search-r1:Fire|Fire|Heat.|"];
    assert_eq!(found(&service(Kind::SearchR1, &server), &question()).await, expected);
    let call = server.calls().remove(0);
    assert_eq!(call.path, "/retrieve");
    assert_eq!(call.body, json!({"queries": [question().query], "topk": 2, "return_scores": true}));
}

#[tokio::test]
async fn pubmed_dates_a_paper_by_its_first_appearance() {
    let online = "<ArticleDate><Year>2020</Year><Month>12</Month><Day>04</Day></ArticleDate>";
    for (printed, online, expected) in [
        ("<Year>2021</Year><Month>Mar</Month>", "", "2021-03"),
        ("<Year>2021</Year><Season>Spring</Season>", "", "2021"),
        ("<Year>2021</Year><Month>Mar</Month><Day>9</Day>", online, "2020-12-04"),
        ("<Year>2020</Year>", online, "2020-12-04"),
        ("<Year>1998</Year><Month>Mar</Month><Day>9</Day>", online, "1998-03-09"),
    ] {
        let papers = format!(
            "<PubmedArticleSet><PubmedArticle><MedlineCitation><PMID>4</PMID><Article><Journal><JournalIssue>\
             <PubDate>{printed}</PubDate></JournalIssue></Journal><ArticleTitle>Dust</ArticleTitle>{online}\
             </Article></MedlineCitation></PubmedArticle></PubmedArticleSet>"
        );
        let server = Loopback::start(move |call| match &*call.path {
            "/esearch.fcgi" => Answer::json(json!({"esearchresult": {"idlist": ["4"]}})),
            _ => Answer::new(200, papers.clone()),
        });
        let paper = service(Kind::Pubmed, &server).search(&question()).await.unwrap().remove(0);
        assert_eq!(paper.published.as_deref(), Some(expected), "{printed}");
    }
}
