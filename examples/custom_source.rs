//! Researches in a program's own records, and shows what the Searchers do.
//!
//!     cargo run --example custom_source

use corrobora::{Corrobora, Document, Event, SearchRequest, Source, SourceError, async_trait};

struct Tickets(Vec<&'static str>);

#[async_trait]
impl Source for Tickets {
    async fn search(&self, request: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        let query = request.query.to_lowercase();
        let words = Vec::from_iter(query.split(|c: char| !c.is_alphanumeric()).filter(|word| word.len() > 3));
        let tickets = self.0.iter().zip(1..);
        let matching =
            tickets.filter(|(text, _)| words.iter().any(|word| text.to_lowercase().contains(word)));
        let document = |(text, number): (&&str, u32)| {
            Document::new(format!("https://tickets.example/{number}"), format!("Ticket {number}"), *text)
        };
        Ok(matching.take(request.limit).map(document).collect())
    }

    fn description(&self) -> &str {
        "maintenance tickets"
    }
}

#[tokio::main]
async fn main() -> Result<(), corrobora::Error> {
    let tickets = Tickets(vec![
        "The east pump leaks. Its shaft seal has cracked.",
        "The canteen's dishwasher has been descaled.",
        "A new shaft seal for the east pump is due on 9 March.",
    ]);
    let corrobora = Corrobora::builder().environment()?.source("tickets", tickets).k(1).build().await?;

    let mut run = corrobora.ask("Why does the east pump leak?");
    while let Some(event) = run.next_event().await {
        match event {
            Event::Searching { query, .. } => eprintln!("searching: {query}"),
            Event::Found { title, quote, .. } => eprintln!("{title}: {quote}"),
            _ => {}
        }
    }
    println!("{}", run.await?.answer.text);
    Ok(())
}
