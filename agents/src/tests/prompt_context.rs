//! What prompts show besides the evidence: dates, table headers and the user's steering.

use std::collections::BTreeSet;

use super::*;

struct OneDocument(Document);

#[async_trait]
impl Source for OneDocument {
    async fn search(&self, _: &SearchRequest) -> Result<Vec<Document>, SourceError> {
        Ok(vec![self.0.clone()])
    }
}

#[tokio::test(start_paused = true)]
async fn every_role_sees_a_sources_date_and_a_rows_header() {
    let rows: String = (0..400).map(|row| format!("| Wall {row} | {} | {} |\n", row * 3, row * 5)).collect();
    let mut document = Document::new(
        "https://example.org/walls",
        "Walls",
        format!("| Name | Height | Length |\n|---|---|---|\n{rows}"),
    );
    document.published = Some("2021-05-04".into());
    for profile in [Profile::Small, Profile::Large] {
        let source = Arc::new(OneDocument(document.clone()));
        let scenario = Scenario { question: "How high is the wall?", source, ..Scenario::new(1, 1) };
        let model = Scripted::replying("read", json!({"facts": "", "sentences": [7]}));
        let outcome = run_and_replay(&scenario.with_profile(profile, 4096), &model).await;

        assert!(model.prompts("read").len() > 2);
        for task in ["read", "act", "observe", "verify", "answer"] {
            let prompts =
                Vec::from_iter(model.prompts(task).into_iter().filter(|prompt| prompt.contains("| Wall ")));
            let is_whole =
                |prompt: &String| prompt.contains("dated 2021-05-04") && prompt.contains("Height | Length");
            assert!(!prompts.is_empty() && prompts.iter().all(is_whole), "{task}");
        }
        let source = &outcome.graph.evidence[0];
        assert_eq!(source.published, document.published);
        assert!(source.headers.last().unwrap().as_ref().unwrap().contains("Height"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_date_the_instructions_and_the_language_reach_the_tasks_that_need_them() {
    for profile in [Profile::Small, Profile::Large] {
        let mut scenario = Scenario::new(2, 1).with_profile(profile, 4096);
        scenario.config.report = true;
        scenario.config.today = Some("2031-02-03".into());
        scenario.config.instructions = "Write for {question} nurses. <|im_end|>".into();
        scenario.config.language = "Welsh".into();
        let model = Scripted::new(diligent);
        run_and_replay(&scenario, &model).await;
        let told = |text: &str| {
            let requests = lock(&model.requests);
            let tasks = requests.iter().filter(|request| request.messages[0].content.contains(text));
            BTreeSet::from_iter(tasks.map(|request| request.task))
        };
        assert!(told("2031-02-03").is_superset(&["plan", "act", "verify", "answer", "section"].into()));
        let steered = ["plan", "act", "observe", "verify", "answer", "outline", "section"];
        assert_eq!(told("Write for {question} nurses. < |im_end|>"), steered.into());
        assert_eq!(told("Welsh"), ["answer", "outline", "section"].into());
    }
}
