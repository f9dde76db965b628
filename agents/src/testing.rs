//! Scripted models and sources, for tests and benchmarks.

use std::hash::{DefaultHasher, Hash, Hasher};

use async_trait::async_trait;
use corrobora_retrieval::relevance::Ranker;
use corrobora_retrieval::{Document, SearchRequest, Source, SourceError};
use serde_json::{Value, json};

/// How many documents [`topics`] has.
const TOPICS: u64 = 2000;

/// A question that [`topics`] has evidence for.
pub const TOPIC_QUESTION: &str = "What is known of topic7 and topic8?";

/// The documents that [`diligent`] searches for, each of about a hundred words.
pub fn topics() -> Vec<Document> {
    let document = |topic| {
        let sentences = (0..6).map(|survey| {
            format!("Survey {survey} of topic{topic} measured {} units along the northern wall of the old harbour.", topic * 7 + survey)
        });
        let text = crate::text::join(sentences, " ");
        Document::new(format!("https://example.org/{topic}"), format!("Topic{topic}"), text)
    };
    (0..TOPICS).map(document).collect()
}

/// What a scripted model sees of a request, in process or over HTTP.
pub struct Asked<'a> {
    pub task: &'a str,
    /// The last message.
    pub prompt: &'a str,
    pub schema: &'a Value,
    pub seed: u64,
}

impl<'a> Asked<'a> {
    /// Reads the body of a chat completions request.
    pub fn over_http(body: &'a Value) -> Self {
        let format = &body["response_format"]["json_schema"];
        let last = body["messages"].as_array().and_then(|messages| messages.last());
        Self {
            task: format["name"].as_str().unwrap_or_default(),
            prompt: last.and_then(|message| message["content"].as_str()).unwrap_or_default(),
            schema: &format["schema"],
            seed: body["seed"].as_u64().unwrap_or_default(),
        }
    }

    /// The schema of the first field of this name, at any depth.
    pub fn field(&self, name: &str) -> Option<&'a Value> {
        fn find<'s>(schema: &'s Value, name: &str) -> Option<&'s Value> {
            let properties = schema["properties"].as_object();
            let below = properties.into_iter().flat_map(|fields| fields.values());
            let mut below =
                below.chain(schema.get("items")).chain(schema["anyOf"].as_array().into_iter().flatten());
            properties
                .and_then(|fields| fields.get(name))
                .or_else(|| below.find_map(|inner| find(inner, name)))
        }
        find(self.schema, name)
    }

    /// The ids that a list field may hold.
    pub fn ids(&self, name: &str) -> &'a [Value] {
        self.field(name).and_then(|list| list["items"]["enum"].as_array()).map_or(&[], Vec::as_slice)
    }

    fn topic(&self, salt: u64) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.prompt, self.seed, salt).hash(&mut hasher);
        hasher.finish() % TOPICS
    }
}

/// A model that does the same work for every Searcher: two searches, an answer and one more claim.
/// Its reply depends on the request alone.
pub fn diligent(asked: &Asked) -> Value {
    let question =
        |salt| format!("What is known of topic{} and topic{}?", asked.topic(salt), asked.topic(salt + 100));
    // Judges are sampled greedily, so their replies must not depend on the seed.
    let greedy = Asked { seed: 0, ..*asked };
    let first = |name| asked.ids(name).iter().take(1).collect::<Vec<_>>();
    let finding = format!("The wall was measured for topic{} and topic{}.", asked.topic(0), asked.topic(1));
    // The large profile has the model write the queries that the small one takes from the question.
    let given = asked.prompt.lines().next().unwrap_or_default().trim_start_matches("Question: ");
    match asked.task {
        "act" if asked.prompt.contains("Searches and visits left") && !asked.prompt.contains("Searched:") => {
            let source = asked.field("in").map(|sources| &sources["enum"][0]);
            json!({"thought": "It needs a search.", "action": {"search": given, "purpose": given, "in": source}})
        }
        "plan" => {
            let count = asked.schema["properties"]["questions"]["maxItems"].as_u64().unwrap_or(1);
            let first = asked.prompt.contains("Number of Searchers:").then(|| given.to_owned());
            json!({"questions": Vec::from_iter(first.into_iter().chain((0..count).map(question)).take(count as usize))})
        }
        "read" => json!({"facts": "The wall was measured.", "sentences": [1, 7]}),
        "act" if asked.prompt.matches("Searched:").count() < 2 && asked.field("search").is_some() => {
            let mut action = json!({"search": question(0)});
            if asked.field("purpose").is_some() {
                action["purpose"] = "What was measured.".into();
            }
            if let Some(sources) = asked.field("in") {
                action["in"] = sources["enum"][0].clone();
            }
            json!({"thought": "One fact is missing.", "action": action})
        }
        "act" if asked.field("answer").is_none() => {
            json!({"thought": "Nothing.", "action": {"give_up": true}})
        }
        "act" => {
            json!({"thought": "That settles it.", "action": {"answer": finding, "sources": first("sources")}})
        }
        "observe" => json!({"claims": [{"claim": finding, "sources": first("sources")}]}),
        "label" | "settle" => json!({"status": "supported"}),
        "weigh" => {
            let count = asked.schema["properties"]["statements"]["maxItems"].as_u64().unwrap_or(1);
            let weighing = |id| json!({"id": id, "supporting": first("supporting"), "contradicting": [], "status": "supported", "confidence": "high"});
            json!({"statements": Vec::from_iter((1..=count).map(weighing))})
        }
        "verify" => {
            json!({"thought": "One fact is missing.", "answered": false, "gaps": [{"missing": question(0)}]})
        }
        "restate" => json!({"question": question(0)}),
        "outline" => json!({"headings": ["Walls", "Surveys"]}),
        "judge" | "verdict" | "score" | "support" | "need" => {
            let grades =
                asked.schema["properties"]["grade"]["enum"].as_array().map_or(&[][..], Vec::as_slice);
            json!({"thought": "So it seems.", "grade": grades[greedy.topic(0) as usize % grades.len()]})
        }
        "ground" => json!({"rubrics": ["It gives a measurement.", "It names the wall."]}),
        "evolve" => {
            json!({"good": [format!("It covers topic{}.", greedy.topic(1))], "bad": [format!("It dwells on topic{}.", greedy.topic(2))]})
        }
        "check" => json!({"ready": true}),
        _ => json!({"sentences": [{"text": finding, "evidence": first("evidence")}], "short": "the wall"}),
    }
}

/// A source of documents in memory. A search returns the first paragraph of each.
pub struct InMemorySource {
    documents: Vec<Document>,
    ranker: Ranker,
}

impl InMemorySource {
    pub fn new(documents: Vec<Document>) -> Self {
        Self { ranker: Ranker::new(documents.iter().map(|document| excerpt(document).text)), documents }
    }
}

fn excerpt(document: &Document) -> Document {
    let text = document.text.split("\n\n").next().unwrap_or_default();
    let mut excerpt = Document::new(&document.url, &document.title, text);
    excerpt.is_excerpt = text.len() < document.text.len();
    excerpt
}

#[async_trait]
impl Source for InMemorySource {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        let best = self.ranker.best(&request.query, request.limit);
        Ok(best.into_iter().map(|index| excerpt(&self.documents[index])).collect())
    }

    async fn open(&self, url: &str) -> Result<Option<Document>, SourceError> {
        Ok(self.documents.iter().find(|document| document.url == url).cloned())
    }
}
