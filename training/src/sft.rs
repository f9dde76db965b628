//! Builds an SFT stage's dataset from a teacher's runs, from a journal or from a file.
//!
//! The manual and the messages call an SFT example a lesson.

mod filter;
pub mod formats;
mod gold;
pub(crate) mod rule_based;
mod teacher;

use std::path::Path;
use std::sync::Arc;

use corrobora_agents::sft::SftExample;
use corrobora_policy::{Policy, SpecialTokens, Token};
use corrobora_runtime::conversation::Conversation;
use corrobora_runtime::journal::Journal;
use corrobora_runtime::model::{Message, Speaker};

use crate::checkpoint::TrainerState;
use crate::held_out::HeldOut;
use crate::output::write_rows;
use crate::recipe::Sft;
use crate::training_context::TrainingContext;
use crate::{Error, blocking, seeded_rng};

/// Each example's token sequences. Most examples have one.
pub(crate) type SftDataset = Vec<Arc<[Vec<Token>]>>;

/// Checks that the stage's file or journal can be read.
pub(crate) fn check_source(config: &Sft) -> Result<(), Error> {
    config.file.as_deref().map(formats::read).transpose().map_err(Error::Input)?;
    if let Some(folder) = config.journal.as_deref().filter(|folder| !Journal::exists_in(folder)) {
        return Err(Error::Input(format!("`sft.journal`: there is no journal in {}", folder.display())));
    }
    Ok(())
}

/// Checks that the model's chat template can render the examples, before a teacher is paid for any.
pub(crate) fn check_tokenisation(policy: &Policy, config: &Sft) -> Result<(), Error> {
    let Some(file) = &config.file else {
        let exchange = [Message::new(Speaker::User, "Who?"), Message::new(Speaker::Assistant, "{}")];
        let sequences = policy.training_sequences(&Conversation::of(&exchange), SpecialTokens::Text);
        return sequences.map(drop).map_err(Error::Input);
    };
    for (example, number) in formats::read(file).map_err(Error::Input)?.iter().zip(1..) {
        if let Err(problem) = tokenise(policy, example) {
            return Err(Error::Input(format!("cannot use {}: lesson {number}: {problem}", file.display())));
        }
    }
    Ok(())
}

fn tokenise(policy: &Policy, example: &SftExample) -> Result<Vec<Vec<Token>>, String> {
    let markup = if example.role.is_some() { SpecialTokens::Text } else { SpecialTokens::Tokens };
    policy.training_sequences(&example.conversation, markup)
}

/// Returns the examples for the stage's roles from its source.
pub(crate) async fn collect_examples(
    context: &Arc<TrainingContext>,
    out: &Path,
    config: &Sft,
    state: &TrainerState,
) -> Result<Vec<SftExample>, Error> {
    let mut examples = if let Some(file) = &config.file {
        formats::read(file).map_err(Error::Input)?
    } else {
        let journal = match &config.journal {
            Some(folder) => Journal::open(folder).await?,
            None => teacher::run_teacher(context, out, config, state).await?,
        };
        filter::accepted_examples(context, &journal, config).await?
    };
    examples.retain(|example| example.role.is_none_or(|role| config.roles.contains(&role)));
    Ok(examples)
}

/// Writes the examples to `file`, except those that have nothing to learn or show a held-out question.
pub(crate) fn write_examples(
    context: &TrainingContext,
    file: &Path,
    stage: &str,
    mut examples: Vec<SftExample>,
    keeps_few_shot: bool,
) -> Result<(), Error> {
    if !keeps_few_shot {
        examples.iter_mut().for_each(SftExample::drop_few_shot_examples);
    }
    let warn = |count: usize, what: &str| {
        if count > 0 {
            context.warn(format!("{count} of the lessons {what}"));
        }
    };
    let empty = examples.extract_if(.., |example| !example.has_reply_to_learn()).count();
    warn(empty, "are left out, since each reply in them is blank or has `weight` 0");
    let held_out = HeldOut::new(&context.eval)?;
    let leaking = examples.extract_if(.., |it| held_out.is_in_conversation(&it.conversation)).count();
    warn(leaking, "are left out, since they show a held-out question");
    warn(
        examples.iter().filter(|it| context.policy.lacks_tool_use_of(&it.conversation)).count(),
        "have tool use that the chat template cannot show; it is learned as text, in tags such as <tool_call>",
    );
    if examples.is_empty() {
        return Err(Error::Input(format!(
            "stage `{stage}` has no lesson; see to its teacher or file, its `min_` keys and `roles`"
        )));
    }
    write_rows(file, &examples)
}

/// Tokenises the examples in `file`, and repeats each as often as the stage's `mix` says.
pub(crate) async fn load_dataset(
    context: &TrainingContext,
    file: &Path,
    stage: &str,
    config: &Sft,
) -> Result<SftDataset, Error> {
    let examples = formats::read(file).map_err(Error::Input)?;
    let policy = context.policy.clone();
    let mix = config.mix.clone();
    let max_tokens = config.max_tokens.min(policy.network().context_window());
    let mut rng = seeded_rng(context.method.seed, "mix");
    let (dataset, too_long) = blocking(move || {
        let mut dataset = SftDataset::new();
        let mut too_long = 0;
        for example in &examples {
            let repeats = (mix.get(&example.task).unwrap_or(&1.0) + rng.f64()) as usize;
            if repeats == 0 {
                continue;
            }
            let sequences = tokenise(&policy, example).map_err(Error::Input)?;
            if sequences.iter().any(|tokens| tokens.len() > max_tokens) {
                too_long += 1;
            } else {
                dataset.extend(std::iter::repeat_n(Arc::from(sequences), repeats));
            }
        }
        Ok((dataset, too_long))
    })
    .await?;
    if too_long > 0 {
        context.warn(format!("{too_long} lessons are longer than `max_tokens` or the model's window"));
    }
    if dataset.is_empty() {
        let problem = format!("stage `{stage}` has no lesson left; see to its `mix` and `max_tokens`");
        return Err(Error::Input(problem));
    }
    Ok(dataset)
}
