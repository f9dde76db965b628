//! An SFT stage's lessons: from a teacher's runs, from a journal, or from a file.

pub mod formats;
mod gold;
pub(crate) mod rules;
mod screening;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use corrobora_agents::lessons::SftExample;
use corrobora_agents::method::ResearchConfig;
use corrobora_agents::outcome::Status;
use corrobora_agents::swarm::RunResult;
use corrobora_eval::questions::Question;
use corrobora_policy::{Markup, Policy, Token};
use corrobora_runtime::conversation::Conversation;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::{Message, Role, Speaker};
use corrobora_runtime::scope::Models;
use futures::{StreamExt, stream};

use crate::event::TrainingEvent;
use crate::held_out::HeldOut;
use crate::output::checkpoint::State;
use crate::output::{Output, write_rows};
use crate::panel::Panel;
use crate::recipe::{Sft, Teacher};
use crate::training_context::{RUNS_AT_ONCE, TrainingContext};
use crate::{Error, blocking, digest, random, world};
use screening::{Finished, Marks, accepted};

/// Each lesson's token sequences. Most lessons have one.
pub(crate) type Course = Vec<Arc<[Vec<Token>]>>;

/// Whatever can be found wrong with a stage's lessons before any stage has run.
pub(crate) fn check(sft: &Sft) -> Result<(), Error> {
    sft.file.as_deref().map(formats::read).transpose().map_err(Error::Input)?;
    match sft.journal.as_deref().filter(|folder| !Journal::is_in(folder)) {
        Some(folder) => {
            Err(Error::Input(format!("`sft.journal`: there is no journal in {}", folder.display())))
        }
        None => Ok(()),
    }
}

/// What only the loaded model and the sources can find wrong, before a teacher is paid for anything.
pub(crate) fn try_out(training_context: &TrainingContext, sft: &Sft) -> Result<(), Error> {
    let Some(file) = &sft.file else {
        let exchange = [Message::new(Speaker::User, "Who?"), Message::new(Speaker::Assistant, "{}")];
        let tried = training_context.policy.training_sequences(&Conversation::of(&exchange), Markup::Text);
        return tried.map(drop).map_err(Error::Input);
    };
    for (lesson, number) in formats::read(file).map_err(Error::Input)?.iter().zip(1..) {
        let refused =
            |problem| Error::Input(format!("cannot use {}: lesson {number}: {problem}", file.display()));
        sequences(&training_context.policy, lesson).map_err(refused)?;
    }
    Ok(())
}

fn sequences(policy: &Policy, lesson: &SftExample) -> Result<Vec<Vec<Token>>, String> {
    let markup = if lesson.role.is_some() { Markup::Text } else { Markup::Tokens };
    policy.training_sequences(&lesson.conversation, markup)
}

/// Finds a stage's lessons, and writes them to the output folder.
pub(crate) async fn gather(
    training_context: &TrainingContext,
    output: &Output,
    stage: &str,
    sft: &Sft,
    state: &State,
    keeps_examples: bool,
) -> Result<(), Error> {
    let mut lessons = match (&sft.file, &sft.journal, sft.teacher) {
        (Some(file), ..) => formats::read(file).map_err(Error::Input)?,
        (_, Some(folder), _) => accepted(training_context, &Journal::open(folder).await?, sft).await?,
        _ => {
            accepted(training_context, &teach(training_context, output.folder(), sft, state).await?, sft)
                .await?
        }
    };
    lessons.retain(|lesson| lesson.role.is_none_or(|role| sft.roles.contains(&role)));
    if !keeps_examples {
        lessons.iter_mut().for_each(SftExample::drop_examples);
    }
    let warn = |count: usize, what: &str| {
        if count > 0 {
            training_context.events.send(TrainingEvent::Warning(format!("{count} of the lessons {what}")));
        }
    };
    let unlearned = lessons.extract_if(.., |lesson| !lesson.has_reply_to_learn()).count();
    warn(unlearned, "are left out, since each reply in them is blank or has `weight` 0");
    let held_out = HeldOut::new(&training_context.eval)?;
    let leaking = lessons.extract_if(.., |lesson| held_out.is_in_conversation(&lesson.conversation)).count();
    warn(leaking, "are left out, since they show a held-out question");
    let rewritten = lessons
        .iter()
        .filter(|lesson| training_context.policy.lacks_tool_use_of(&lesson.conversation))
        .count();
    warn(
        rewritten,
        "have tool use that the chat template cannot show; it is learned as text, in tags such as <tool_call>",
    );
    if lessons.is_empty() {
        return Err(Error::Input(format!(
            "stage `{stage}` has no lesson; see to its teacher or file, its `min_` keys and `roles`"
        )));
    }
    write_rows(&output.lessons(stage), &lessons)
}

/// The lessons that were gathered, in tokens, each as often as the mix has it.
pub(crate) async fn course(
    training_context: &TrainingContext,
    output: &Output,
    stage: &str,
    sft: &Sft,
) -> Result<Course, Error> {
    let lessons = formats::read(&output.lessons(stage)).map_err(Error::Input)?;
    let (policy, sft, random) =
        (training_context.policy.clone(), sft.clone(), random(training_context.method.seed, "mix"));
    let (course, too_long) = blocking(move || tokenised(&policy, &lessons, &sft, random)).await?;
    if too_long > 0 {
        training_context.events.send(TrainingEvent::Warning(format!(
            "{too_long} lessons are longer than `max_tokens` or the model's window"
        )));
    }
    let none = || format!("stage `{stage}` has no lesson left; see to its `mix` and `max_tokens`");
    Some(course).filter(|course| !course.is_empty()).ok_or_else(|| Error::Input(none()))
}

/// With how many were too long.
fn tokenised(
    policy: &Policy,
    lessons: &[SftExample],
    sft: &Sft,
    mut random: fastrand::Rng,
) -> Result<(Course, usize), Error> {
    let (mut course, mut too_long) = (Vec::new(), 0);
    for lesson in lessons {
        let times = (sft.mix.get(&lesson.task).unwrap_or(&1.0) + random.f64()) as usize;
        if times == 0 {
            continue;
        }
        let sequences = sequences(policy, lesson).map_err(Error::Input)?;
        if sequences.iter().any(|tokens| tokens.len() > sft.max_tokens.min(policy.network().window())) {
            too_long += 1;
        } else {
            course.extend(std::iter::repeat_n(Arc::from(sequences), times));
        }
    }
    Ok((course, too_long))
}

/// Has the teacher research each question that its journal has no finished run of.
async fn teach(
    training_context: &TrainingContext,
    out: &Path,
    sft: &Sft,
    state: &State,
) -> Result<Journal, Error> {
    let (TrainingContext { train, method, events, .. }, teacher) = (training_context, sft.teacher);
    let model = match (teacher, &training_context.teacher) {
        (Some(Teacher::Model), Some(binding)) => Some(binding.model.name().to_owned()),
        (Some(Teacher::Policy), _) => Some(format!("step {}", state.position.steps)),
        _ => None,
    };
    let terms = serde_json::json!([
        teacher,
        model,
        sft.methods,
        sft.k,
        method,
        train,
        training_context.origins["corpus"],
        training_context.origins["search"]
    ]);
    let journal = Journal::open(&out.join("teachers").join(digest(terms))).await?;
    let is_done = |run: &Finished| {
        let is_its = |question: &Question| question.question == run.outcome.question;
        run.marks.is_some() || !train.iter().any(|question| sft.needs_marks(question) && is_its(question))
    };
    let finished = screening::finished(&journal).await?.into_iter().filter(is_done);
    let mut asked: HashSet<String> = finished.map(|run| run.outcome.question).collect();
    let left: Vec<usize> = (0..train.len()).filter(|&at| asked.insert(train[at].question.clone())).collect();

    // Each gives why its run failed, if it did.
    let research = async |at: usize| {
        let question = &train[at];
        let Some(models) = models(training_context, teacher, question, state).await? else {
            return Ok(Some(format!("the corpus lacks some of the `gold_urls` of {:?}", question.question)));
        };
        let method = ResearchConfig {
            approach: in_turn(&sft.methods, at).unwrap_or(method.approach),
            k: in_turn(&sft.k, at / sft.methods.len().max(1)).unwrap_or(method.k),
            seed: random(method.seed, ("teacher", at)).u64(..),
            ..method.clone()
        };
        let (RunResult { outcome, end, .. }, lease) =
            training_context.research(&journal, question, method, models).await?;
        let outcome = match outcome {
            Ok(outcome) if outcome.status == Status::Complete && sft.needs_marks(question) => outcome,
            outcome => return Ok(outcome.err()),
        };
        let marked = Marks::of(&Panel::new(training_context, &journal, &lease, question), &end).await;
        let result = serde_json::json!(Finished { outcome, marks: marked.clone().ok() });
        journal.complete_run(&lease, result.to_string()).await?;
        Ok::<_, Error>(marked.err().map(|lapse| lapse.to_string()))
    };
    let (mut runs, mut failures) =
        (stream::iter(left.clone()).map(research).buffer_unordered(RUNS_AT_ONCE), Vec::new());
    for done in 0..left.len() {
        events.send(TrainingEvent::Teaching { done: done as u64, total: left.len() as u64 });
        failures.extend(runs.next().await.transpose()?.flatten());
    }
    training_context.report(&failures, "the teacher");
    drop(runs);
    Ok(journal)
}

fn in_turn<T: Copy>(choices: &[T], turn: usize) -> Option<T> {
    turn.checked_rem(choices.len()).map(|at| choices[at])
}

async fn models(
    training_context: &TrainingContext,
    teacher: Option<Teacher>,
    question: &Question,
    state: &State,
) -> Result<Option<Models>, Error> {
    let binding = match teacher {
        Some(Teacher::Policy) => {
            let policy = Arc::new(training_context.version(&state.pupil.adapter)?);
            return Ok(Some(training_context.cast(|_| policy.clone())));
        }
        Some(Teacher::Formats) => Some(rules::binding("formats teacher", world::teacher::Formats)),
        Some(Teacher::Gold) => gold::Gold::new(question, &training_context.sources)
            .await?
            .map(|gold| rules::binding("gold teacher", gold)),
        _ => training_context.teacher.clone(),
    };
    Ok(binding.map(|binding| Role::RESEARCH.map(|role| (role, binding.clone())).into()))
}
