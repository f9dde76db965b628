//! Times searches of a corpus through the public library, for `bench/index.py`.
//!
//! It takes the corpus as its argument and a query on each line of its input, and prints each
//! query's seconds.

use std::time::Instant;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let corpus = std::env::args().nth(1).ok_or("give the corpus")?;
    let corrobora = corrobora::Corrobora::builder().corpus(corpus).build().await?;
    corrobora.search("opens the index").await?;
    for query in std::io::stdin().lines() {
        let query = query?;
        let started = Instant::now();
        corrobora.search(query).await?;
        println!("{}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
