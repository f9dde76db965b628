//! cargo run --example answer

#[tokio::main]
async fn main() -> Result<(), corrobora::Error> {
    let corrobora =
        corrobora::Corrobora::builder().environment()?.corpus("fixtures/corpus").k(1).build().await?;
    let outcome = corrobora.ask("Which shipyard built the ferry that serves Ulvay?").await?;
    println!("{}", outcome.answer.text);
    outcome.graph.evidence.iter().for_each(|it| println!("[{}] {} {:?}", it.id, it.title, it.quotes));
    Ok(())
}
