//! Groups of rollouts, their grades, and runs as lessons.

use serde_json::json;

use super::*;
use crate::judge::JudgeRequest;
use crate::lessons;
use crate::rollout::Place;
use crate::testing::diligent;

#[tokio::test(start_paused = true)]
async fn rollouts_share_the_first_trace_and_only_those_that_verify_have_a_shadow() {
    let model = Scripted::raw(|asked, request| {
        let is_content = asked.task == "verify" && Place::of(&request.origin.key) == Place::Rollout(2);
        let reply = if is_content {
            json!({"thought": "Done.", "answered": true, "gaps": []})
        } else {
            diligent(asked)
        };
        (Duration::from_secs(1), Ok(reply.to_string()))
    });
    let (rig, trial) = (Rig::new().await, Trial::new(1, 1));
    let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
    let rollouts = rig.roll_out(rig.run_request(lease.run_id(), &trial, Some(&model)), 3).await.unwrap();
    let rollouts: Vec<_> = rollouts.into_iter().map(Result::unwrap).collect();

    let shapes: Vec<_> =
        rollouts.iter().map(|it| (it.number, it.queries.len(), it.shadow.is_some())).collect();
    assert_eq!(shapes, [(1, 2, true), (2, 1, false), (3, 2, true)]);
    let first_trace = &rollouts[1].end.graph.evidence;
    for rollout in [&rollouts[0], &rollouts[2]] {
        assert_eq!(&rollout.shadow.as_ref().unwrap().graph.evidence, first_trace);
        assert!(rollout.end.graph.evidence.len() > first_trace.len());
    }
    let requests = lock(&model.requests);
    let of_first_round = requests.iter().filter(|it| it.task == "act" && it.origin.key.contains("round1"));
    assert_eq!(of_first_round.map(|it| Place::of(&it.origin.key)).collect::<Vec<_>>(), [Place::Opening; 2]);
    let shadows = requests.iter().filter(|it| Place::of(&it.origin.key) == Place::Shadow);
    assert_eq!(shadows.map(|it| it.task).collect::<Vec<_>>(), ["answer"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_rollout_whose_searcher_fails_is_left_out_and_so_is_a_group_whose_first_one_does() {
    let (down, rejected) = (ModelError::transient("it is down"), ModelError::Rejected("a Searcher".into()));
    for (task, error, place, expected) in [
        ("act", down.clone(), Place::Rollout(2), [true, false, true]),
        ("act", down, Place::Opening, [false; 3]),
        ("act", rejected.clone(), Place::Rollout(2), [true, false, true]),
        ("read", rejected.clone(), Place::Rollout(2), [true, false, true]),
        // The Navigator's own failure is what it is trained on, whatever the message says.
        ("observe", rejected, Place::Rollout(2), [true; 3]),
    ] {
        let model = Scripted::raw(move |asked, request| {
            let fails = asked.task == task && Place::of(&request.origin.key) == place;
            (Duration::ZERO, if fails { Err(error.clone()) } else { Ok(diligent(asked).to_string()) })
        });
        let (rig, trial) = (Rig::new().await, Trial::new(1, 1));
        let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
        let rollouts = rig.roll_out(rig.run_request(lease.run_id(), &trial, Some(&model)), 3).await.unwrap();
        assert_eq!(rollouts.iter().map(Result::is_ok).collect::<Vec<_>>(), expected, "{task}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_judge_that_fails_gives_no_grade_and_not_a_zero() {
    let model = Scripted::raw(|asked, _| match asked.prompt.rsplit(' ').next() {
        Some("down") => (Duration::ZERO, Err(ModelError::transient("it is down"))),
        grade => (Duration::ZERO, Ok(json!({"grade": grade}).to_string())),
    });
    let (rig, trial) = (Rig::new().await, Trial::new(1, 0));
    let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
    let matters = ["right", "gibberish", "partly", "wrong", "down"]
        .map(|answer| JudgeRequest::Answer { accepted: vec!["Leeds".into()], answer: answer.into() });
    let rulings =
        rig.swarm.judge(rig.run_request(lease.run_id(), &trial, Some(&model)), "judge", &matters).await;
    let scores: Vec<_> =
        rulings.into_iter().map(|it| it.map(|it| it.score).map_err(|lapse| lapse.is_outage())).collect();
    assert_eq!(scores, [Ok(1.0), Err(false), Ok(0.5), Ok(0.0), Err(true)]);
}

#[tokio::test(start_paused = true)]
async fn a_judge_whose_window_proves_too_small_gives_no_grade_from_a_part_of_the_text() {
    let model = Scripted::raw(|asked, request| {
        let grades = asked.schema["properties"]["grade"]["enum"].as_array().unwrap();
        let grade = if asked.prompt.contains("Doubtful") { &grades[2] } else { &grades[0] };
        let overflow = Err(ModelError::Overflow { window: Some(1000) });
        (
            Duration::ZERO,
            if request.context_tokens > 1000 { overflow } else { Ok(json!({"grade": grade}).to_string()) },
        )
    });
    let (rig, trial) = (Rig::new().await, Trial::new(1, 0));
    let lease = rig.journal.start_run(trial.question, String::new()).await.unwrap();
    let long = "The wall is long. ".repeat(250);
    let matters = [
        JudgeRequest::Rubric { answer: "The wall is long.".into(), rubric: "It is brief.".into() },
        JudgeRequest::Rubric { answer: long.clone(), rubric: "It is brief.".into() },
        JudgeRequest::Rubric { answer: "The wall is long.".into(), rubric: long.clone() },
        JudgeRequest::Answer { accepted: vec!["Leeds".into()], answer: long.clone() },
        JudgeRequest::Cited { claim: "The wall is long.".into(), quotes: vec![long.clone()] },
        JudgeRequest::Cited { claim: "Doubtful.".into(), quotes: vec![long] },
    ];
    let rulings =
        rig.swarm.judge(rig.run_request(lease.run_id(), &trial, Some(&model)), "judge", &matters).await;
    assert_eq!(Vec::from_iter(rulings.iter().map(Result::is_ok)), [true, false, false, false, true, false]);
    assert!(
        rulings
            .iter()
            .filter_map(|it| it.as_ref().err())
            .all(|it| it.to_string().contains("too long to judge"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_lesson_is_the_reply_that_was_used_if_it_kept_to_its_schema() {
    let model = Scripted::raw(|asked, request| {
        let reply = match (asked.task, request.origin.key.ends_with("#1")) {
            ("verify", true) => "Let me see.".into(),
            ("verify", false) => "```json\n{'gaps': [], 'answered': 'yes', 'thought': 'Done.',}\n```".into(),
            ("observe", _) => json!({"claims": [{"claim": "A wall.", "sources": ["S99"]}]}).to_string(),
            _ => diligent(asked).to_string(),
        };
        (Duration::ZERO, Ok(reply))
    });
    let rig = Rig::new().await;
    let outcome = rig.run(&Trial::new(1, 1), &model).await.unwrap();
    let lessons = lessons::of_run(&rig.journal, &outcome.run_id).await.unwrap();
    let replies = |task: &str| {
        let of_task = lessons.iter().filter(|lesson| lesson.task == task);
        of_task.map(|lesson| lesson.conversation.messages.last().unwrap().content.clone()).collect::<Vec<_>>()
    };
    assert_eq!(replies("verify"), [r#"{"thought": "Done.", "answered": true, "gaps": []}"#]);
    assert_eq!((replies("observe").len(), replies("act").len()), (0, 2));
}
