//! The search services that can be named, with the defaults and limits that each documents.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Wikipedia,
    Searxng,
    Serper,
    Brave,
    Tavily,
    SemanticScholar,
    SemanticScholarSnippets,
    Arxiv,
    Pubmed,
    SearchR1,
    Mcp,
}

#[derive(Clone, Copy)]
pub struct Profile {
    pub name: &'static str,
    /// A Searcher reads this when it chooses among sources.
    pub description: &'static str,
    /// The default URL, which is `None` if users run their own server.
    pub url: Option<&'static str>,
    /// The first of these environment variables that is set holds the key.
    pub key_variables: &'static [&'static str],
    pub needs_key: bool,
    /// The requests allowed each minute, for anonymous callers and for identified ones.
    pub rates: Option<(u32, u32)>,
    pub concurrency: usize,
}

const SELF_HOSTED: Profile = Profile {
    name: "",
    description: "the web",
    url: None,
    key_variables: &[],
    needs_key: false,
    rates: None,
    concurrency: 16,
};

const SEMANTIC_SCHOLAR: Profile = Profile {
    name: "semantic-scholar",
    description: "abstracts of scholarly papers in every field",
    url: Some("https://api.semanticscholar.org/graph/v1"),
    key_variables: &["S2_API_KEY", "SEMANTIC_SCHOLAR_API_KEY"],
    rates: Some((60, 60)),
    ..SELF_HOSTED
};

pub const JINA: Profile = Profile {
    name: "jina",
    url: Some("https://r.jina.ai"),
    key_variables: &["JINA_API_KEY"],
    rates: Some((20, 500)),
    ..SELF_HOSTED
};

impl Kind {
    pub const ALL: [Self; 11] = [
        Self::Wikipedia,
        Self::Searxng,
        Self::Serper,
        Self::Brave,
        Self::Tavily,
        Self::SemanticScholar,
        Self::SemanticScholarSnippets,
        Self::Arxiv,
        Self::Pubmed,
        Self::SearchR1,
        Self::Mcp,
    ];

    pub fn named(name: &str) -> Option<Self> {
        let letters = |name: &str| name.replace(['-', '_', ' '], "").to_lowercase();
        Self::ALL.into_iter().find(|kind| letters(kind.profile().name) == letters(name))
    }

    /// Whether it lists pages of other sites, each with a snippet.
    pub(super) fn is_web_engine(self) -> bool {
        matches!(self, Self::Searxng | Self::Serper | Self::Brave | Self::Tavily)
    }

    pub fn profile(self) -> Profile {
        let paid = |name, url, key_variables, rate| Profile {
            name,
            url: Some(url),
            key_variables,
            needs_key: true,
            rates: Some((rate, rate)),
            ..SELF_HOSTED
        };
        match self {
            Self::Wikipedia => Profile {
                name: "wikipedia",
                description: "encyclopedia articles",
                url: Some("https://en.wikipedia.org"),
                rates: Some((10, 200)),
                concurrency: 3,
                ..SELF_HOSTED
            },
            Self::Searxng => Profile { name: "searxng", concurrency: 4, ..SELF_HOSTED },
            // Serper documents no limit, so five a second is a cautious guess.
            Self::Serper => paid("serper", "https://google.serper.dev", &["SERPER_API_KEY"], 300),
            Self::Brave => {
                paid("brave", "https://api.search.brave.com", &["BRAVE_API_KEY", "BRAVE_SEARCH_API_KEY"], 60)
            }
            Self::Tavily => paid("tavily", "https://api.tavily.com", &["TAVILY_API_KEY"], 100),
            Self::SemanticScholar => SEMANTIC_SCHOLAR,
            Self::SemanticScholarSnippets => Profile {
                name: "semantic-scholar-snippets",
                description: "passages from inside scholarly papers",
                ..SEMANTIC_SCHOLAR
            },
            Self::Arxiv => Profile {
                name: "arxiv",
                description: "preprints in physics, mathematics and computing",
                url: Some("https://export.arxiv.org"),
                rates: Some((20, 20)),
                concurrency: 1,
                ..SELF_HOSTED
            },
            Self::Pubmed => Profile {
                name: "pubmed",
                description: "abstracts of papers in medicine and biology",
                url: Some("https://eutils.ncbi.nlm.nih.gov/entrez/eutils"),
                key_variables: &["NCBI_API_KEY"],
                rates: Some((180, 600)),
                ..SELF_HOSTED
            },
            Self::SearchR1 => Profile {
                name: "search-r1",
                description: "a collection of passages",
                concurrency: 64,
                ..SELF_HOSTED
            },
            Self::Mcp => Profile { name: "mcp", description: "a search tool", ..SELF_HOSTED },
        }
    }
}
