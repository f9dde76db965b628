//! Groups of rollouts, their grades, and runs as SFT examples.

use super::*;
use crate::judge::{JudgeRequest, Judgement};
use crate::rollout::GroupPosition;
use crate::sft;

async fn judge(model: &Arc<Scripted>, requests: &[JudgeRequest]) -> Vec<Result<Judgement, RolloutError>> {
    let harness = Harness::new().await;
    let scenario = Scenario::new(1, 0);
    let lease = harness.start(&scenario).await;
    harness.swarm.judge(harness.request(lease.run_id(), &scenario, Some(model)), "judge", requests).await
}

#[tokio::test(start_paused = true)]
async fn rollouts_share_the_first_trace_and_only_those_that_verify_have_a_shadow() {
    let model = Scripted::raw(|asked, request| {
        let reply = match (asked.task, GroupPosition::of(&request.origin.key)) {
            ("verify", GroupPosition::Rollout(2)) => {
                json!({"thought": "Done.", "answered": true, "gaps": []})
            }
            _ => diligent(asked),
        };
        (SECOND, Ok(reply.to_string()))
    });
    let rollouts = roll_out(&Scenario::new(1, 1), &model).await;
    let rollouts: Vec<_> = rollouts.into_iter().map(Result::unwrap).collect();

    let shapes: Vec<_> =
        rollouts.iter().map(|each| (each.number, each.queries.len(), each.shadow.is_some())).collect();
    assert_eq!(shapes, [(1, 2, true), (2, 1, false), (3, 2, true)]);
    let first_trace = &rollouts[1].end.graph.evidence;
    for rollout in [&rollouts[0], &rollouts[2]] {
        assert_eq!(&rollout.shadow.as_ref().unwrap().graph.evidence, first_trace);
        assert!(rollout.end.graph.evidence.len() > first_trace.len());
    }
    let requests = lock(&model.requests);
    let steps = Vec::from_iter(requests.iter().map(|request| (request.task, &request.origin.key)));
    let first_round = steps.iter().filter(|(task, key)| *task == "act" && key.contains("round1"));
    assert_eq!(
        Vec::from_iter(first_round.map(|(_, key)| GroupPosition::of(key))),
        [GroupPosition::FirstRound; 2]
    );
    let shadows = steps.iter().filter(|(_, key)| GroupPosition::of(key) == GroupPosition::Shadow);
    assert_eq!(Vec::from_iter(shadows.map(|(task, _)| *task)), ["answer"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_whose_searcher_fails_is_left_out_and_so_is_a_group_whose_first_one_does() {
    let down = ModelError::transient("it is down");
    let rejected = ModelError::Rejected("a Searcher".into());
    for (task, error, place, expected) in [
        ("act", down.clone(), GroupPosition::Rollout(2), ["kept", "outage", "kept"]),
        ("act", down, GroupPosition::FirstRound, ["outage"; 3]),
        ("act", rejected.clone(), GroupPosition::Rollout(2), ["kept", "failed", "kept"]),
        ("act", rejected.clone(), GroupPosition::FirstRound, ["failed"; 3]),
        ("read", rejected.clone(), GroupPosition::Rollout(2), ["kept", "failed", "kept"]),
        // The Navigator's own failure is what it is trained on, whatever the message says.
        ("observe", rejected, GroupPosition::Rollout(2), ["kept"; 3]),
    ] {
        let model = Scripted::raw(move |asked, request| {
            let fails = asked.task == task && GroupPosition::of(&request.origin.key) == place;
            (Duration::ZERO, if fails { Err(error.clone()) } else { Ok(diligent(asked).to_string()) })
        });
        let endings = roll_out(&Scenario::new(1, 1), &model).await.into_iter().map(|attempt| match attempt {
            Ok(_) => "kept",
            Err(RolloutError::Failed(_)) => "failed",
            Err(_) => "outage",
        });
        assert_eq!(Vec::from_iter(endings), expected, "{task} in {place:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_that_fails_gives_no_grade_and_not_a_zero() {
    let model = Scripted::raw(|asked, _| match asked.prompt.rsplit(' ').next() {
        Some("down") => (Duration::ZERO, Err(ModelError::transient("it is down"))),
        grade => (Duration::ZERO, Ok(json!({"grade": grade}).to_string())),
    });
    let requests = ["right", "gibberish", "partly", "wrong", "down"]
        .map(|answer| JudgeRequest::Answer { accepted: vec!["Leeds".into()], answer: answer.into() });
    let results = judge(&model, &requests).await.into_iter();
    let scores =
        results.map(|result| result.map(|judgement| judgement.score).map_err(|error| error.is_outage()));
    assert_eq!(Vec::from_iter(scores), [Ok(1.0), Err(false), Ok(0.5), Ok(0.0), Err(true)]);
}

#[tokio::test(start_paused = true)]
async fn a_judge_whose_window_proves_too_small_gives_no_grade_from_a_part_of_the_text() {
    let model = Scripted::raw(|asked, request| {
        let grades = asked.schema["properties"]["grade"]["enum"].as_array().unwrap();
        let grade = if asked.prompt.contains("Doubtful") { &grades[2] } else { &grades[0] };
        match request.context_tokens {
            ..=1000 => (Duration::ZERO, Ok(json!({"grade": grade}).to_string())),
            _ => (Duration::ZERO, Err(ModelError::Overflow { window: Some(1000) })),
        }
    });
    let long = "The wall is long. ".repeat(250);
    let requests = [
        JudgeRequest::Rubric { answer: "The wall is long.".into(), rubric: "It is brief.".into() },
        JudgeRequest::Rubric { answer: long.clone(), rubric: "It is brief.".into() },
        JudgeRequest::Rubric { answer: "The wall is long.".into(), rubric: long.clone() },
        JudgeRequest::Answer { accepted: vec!["Leeds".into()], answer: long.clone() },
        JudgeRequest::Cited { claim: "The wall is long.".into(), quotes: vec![long.clone()] },
        JudgeRequest::Cited { claim: "Doubtful.".into(), quotes: vec![long] },
    ];
    let results = judge(&model, &requests).await;
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [true, false, false, false, true, false]);
    for error in results.into_iter().filter_map(Result::err) {
        assert!(error.to_string().contains("too long to judge"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_sft_example_is_the_reply_that_was_used_if_it_kept_to_its_schema() {
    let model = Scripted::raw(|asked, request| {
        let reply = match (asked.task, request.origin.key.ends_with("#1")) {
            ("verify", true) => "Let me see.".into(),
            ("verify", false) => "```json\n{'gaps': [], 'answered': 'yes', 'thought': 'Done.',}\n```".into(),
            ("observe", _) => json!({"claims": [{"claim": "A wall.", "sources": ["S99"]}]}).to_string(),
            _ => diligent(asked).to_string(),
        };
        (Duration::ZERO, Ok(reply))
    });
    let harness = Harness::new().await;
    let outcome = harness.run(&Scenario::new(1, 1), &model).await.unwrap();
    let examples = sft::of_run(&harness.journal, &outcome.run_id).await.unwrap();
    let replies = |task: &str| {
        let of_task = examples.iter().filter(|example| example.task == task);
        Vec::from_iter(of_task.map(|example| example.conversation.messages.last().unwrap().content.clone()))
    };
    assert_eq!(replies("verify"), [r#"{"thought": "Done.", "answered": true, "gaps": []}"#]);
    assert_eq!((replies("observe").len(), replies("act").len()), (0, 2));
}
