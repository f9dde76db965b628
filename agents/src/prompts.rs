//! The prompts, which a user may replace file by file.

mod builder;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use corrobora_runtime::model::Role;
use serde::{Deserialize, Serialize};

use crate::config::ResearchConfig;
use crate::profile::{Profile, Roles};
pub(crate) use builder::PromptBuilder;

/// The subfolder of a model or an adapter that holds the prompts which it was trained with.
pub const TRAINED_WITH: &str = "prompts";

/// The file in that subfolder which names the profile. Where there is none, the profile is `small`.
pub const PROFILE_FILE: &str = "profile";

pub fn task_names() -> impl Iterator<Item = &'static str> {
    Task::ALL.into_iter().map(|task| task.name)
}

/// A kind of decision. Its name is that of its prompt file and of its reply's schema.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    name: &'static str,
    role: Role,
    slots: &'static [&'static str],
    steering: Steering,
    /// The built-in prompt of the small profile, and that of the large one.
    built_in: [&'static str; 2],
}

/// Which of the user's settings a task's system message gains.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Steering {
    None,
    Instructions,
    InstructionsAndLanguage,
}

/// Declares a constant for each task, and the list of them all. A row ends with the folder of its large prompt.
macro_rules! tasks {
    ($($constant:ident = $role:ident $name:literal $slots:tt $steering:ident $large:literal;)+) => {
        impl Task {
            $(pub const $constant: Self = Self {
                name: $name,
                role: Role::$role,
                slots: &$slots,
                steering: Steering::$steering,
                built_in: [
                    include_str!(concat!("../prompts/", $name, ".toml")),
                    include_str!(concat!("../prompts/", $large, $name, ".toml")),
                ],
            };)+
            const ALL: [Self; [$($name),+].len()] = [$(Self::$constant),+];
        }
    };
}

tasks! {
    PLAN = Navigator "plan" ["question", "count", "angle"] Instructions "large/";
    ACT = Searcher "act" ["question", "history", "notes"] Instructions "large/";
    READ = Reader "read" ["purpose", "sentences"] None "large/";
    OBSERVE = Navigator "observe" ["question", "notes"] Instructions "large/";
    LABEL = Navigator "label" ["claim", "evidence"] None "";
    CONFIRM = Navigator "confirm" ["claim", "evidence"] None "";
    SETTLE = Navigator "settle" ["claim", "evidence"] None "";
    WEIGH = Navigator "weigh" ["question", "statements", "evidence"] None "";
    VERIFY = Navigator "verify" ["question", "history", "graph"] Instructions "large/";
    ANSWER = Navigator "answer" ["question", "graph"] InstructionsAndLanguage "large/";
    OUTLINE = Navigator "outline" ["question", "graph"] InstructionsAndLanguage "large/";
    SECTION = Navigator "section" ["question", "outline", "heading", "graph"] InstructionsAndLanguage "large/";
    RESTATE = Navigator "restate" ["earlier", "answer", "question"] None "large/";
    COMPOSE = Searcher "compose" ["question", "notes"] InstructionsAndLanguage "large/";
    JUDGE = Judge "judge" ["question", "accepted", "answer"] None "large/";
    VERDICT = Judge "verdict" ["question", "accepted", "answer"] None "large/";
    SCORE = Judge "score" ["question", "answer", "rubric"] None "large/";
    SUPPORT = Judge "support" ["quotes", "claim"] None "large/";
    NEED = Judge "need" ["claim"] None "large/";
    GROUND = Evolver "ground" ["question", "sources"] None "";
    EVOLVE = Evolver "evolve" ["question", "sources", "answers", "rubrics"] None "";
}

impl Task {
    /// Statements are checked by the model that writes the answer, which is not always the Navigator's.
    fn role_in(self, config: &ResearchConfig) -> Role {
        let is_check = [Self::LABEL, Self::CONFIRM, Self::WEIGH].iter().any(|check| check.name == self.name);
        if is_check { config.writer_role() } else { self.role }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Prompt {
    system: String,
    /// Whether the system message ends with today's date.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    show_date: bool,
    /// The last message, with `{slots}` to fill.
    request: String,
    /// The few-shot examples. Each has values for the slots, and a `reply`.
    #[serde(default, rename = "example")]
    examples: Vec<BTreeMap<String, String>>,
}

impl Prompt {
    fn parse(task: Task, text: &str) -> Result<Self, String> {
        let prompt: Self = toml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.message().to_owned())?;
        if let Some(slot) = task.slots.iter().find(|slot| !prompt.request.contains(&format!("{{{slot}}}"))) {
            return Err(format!("its `request` lacks {{{slot}}}"));
        }
        for example in &prompt.examples {
            if let Some(key) = task.slots.iter().chain(&["reply"]).find(|key| !example.contains_key(**key)) {
                return Err(format!("an example lacks `{key}`"));
            }
        }
        Ok(prompt)
    }
}

/// The prompts of the small profile, and those of the large one.
static BUILT_IN: LazyLock<[BTreeMap<String, Prompt>; 2]> = LazyLock::new(|| {
    [Profile::Small, Profile::Large].map(|profile| {
        let parse = |task: Task| {
            Prompt::parse(task, task.built_in[profile as usize]).expect("built-in prompts are well formed")
        };
        Task::ALL.into_iter().map(|task| (task.name.to_owned(), parse(task))).collect()
    })
});

/// The prompt of every task. A run stores them, so that it resumes and replays with the prompts that it began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Prompt>")]
pub struct Prompts(BTreeMap<String, Prompt>);

/// Work that was stored before a task existed gets the built-in prompt for it.
impl From<BTreeMap<String, Prompt>> for Prompts {
    fn from(stored: BTreeMap<String, Prompt>) -> Self {
        Self(Self::default().0.into_iter().chain(stored).collect())
    }
}

impl Default for Prompts {
    fn default() -> Self {
        Self(BUILT_IN[Profile::Small as usize].clone())
    }
}

impl Prompts {
    pub fn built_in(roles: &Roles) -> Self {
        let of = |task: Task| BUILT_IN[roles[task.role].profile as usize][task.name].clone();
        Self(Task::ALL.into_iter().map(|task| (task.name.to_owned(), of(task))).collect())
    }

    /// Replaces the prompts that `folder` has a file for: all of them, or only one role's.
    pub fn overridden_by(mut self, folder: &Path, only: Option<Role>) -> Result<Self, String> {
        let unreadable = |error| format!("cannot read the prompts folder {}: {error}", folder.display());
        for entry in std::fs::read_dir(folder).map_err(unreadable)? {
            let path = entry.map_err(unreadable)?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            if name.starts_with('.') || !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"))
            {
                continue;
            }
            let unusable = |problem| format!("cannot use the prompt {}: {problem}", path.display());
            let task = Task::ALL.into_iter().find(|task| task.name == name).ok_or_else(|| {
                unusable(format!("name it after one of {}", Task::ALL.map(|task| task.name).join(", ")))
            })?;
            let text = std::fs::read_to_string(&path).map_err(|error| unusable(error.to_string()))?;
            if only.is_none_or(|role| role == task.role) {
                self.0.insert(name, Prompt::parse(task, &text).map_err(unusable)?);
            }
        }
        Ok(self)
    }

    /// Removes the few-shot examples. The Judge and the Rubric evolver keep theirs, since they are not trained.
    pub fn without_examples(mut self) -> Self {
        for task in Task::ALL.into_iter().filter(|task| Role::RESEARCH.contains(&task.role)) {
            if let Some(prompt) = self.0.get_mut(task.name) {
                prompt.examples.clear();
            }
        }
        self
    }

    pub fn copy_role(&mut self, role: Role, other: &Self) {
        for task in Task::ALL.into_iter().filter(|task| task.role == role) {
            self.0.insert(task.name.to_owned(), other.of(task).clone());
        }
    }

    /// Leaves the date out, so that trained weights are later shown the prompts that they were trained on.
    pub fn without_date(mut self) -> Self {
        self.0.values_mut().for_each(|prompt| prompt.show_date = false);
        self
    }

    /// Returns, by name, the prompts that these roles use in an experiment or a training. Neither has follow-ups.
    pub fn used_by(&self, roles: &[Role]) -> BTreeMap<&'static str, serde_json::Value> {
        let is_used = |task: &Task| roles.contains(&task.role) && task.name != Task::RESTATE.name;
        let tasks = Task::ALL.into_iter().filter(is_used);
        tasks.map(|task| (task.name, serde_json::json!(self.of(task)))).collect()
    }

    /// Writes these roles' prompts as files that [`overridden_by`](Self::overridden_by) reads.
    pub(crate) fn save(&self, folder: &Path, roles: &[Role]) -> std::io::Result<()> {
        std::fs::create_dir_all(folder)?;
        for task in Task::ALL.into_iter().filter(|task| roles.contains(&task.role)) {
            let text = toml::to_string(self.of(task)).map_err(std::io::Error::other)?;
            std::fs::write(folder.join(task.name).with_extension("toml"), text)?;
        }
        Ok(())
    }

    fn of(&self, task: Task) -> &Prompt {
        &self.0[task.name]
    }

    pub(crate) fn is_in_an_example(&self, text: &str) -> bool {
        let mut examples = self.0.values().flat_map(|prompt| &prompt.examples);
        examples.any(|example| example.get("reply").is_some_and(|reply| reply.contains(text)))
    }

    /// Whether any part of an example has these words or this number.
    pub(crate) fn examples_mention(&self, value: &str) -> bool {
        let is_whole = |text: &str, offset: usize| {
            !text[..offset].ends_with(char::is_alphanumeric)
                && !text[offset + value.len()..].starts_with(char::is_alphanumeric)
        };
        let mut texts = self.0.values().flat_map(|prompt| &prompt.examples).flat_map(BTreeMap::values);
        texts.any(|text| text.match_indices(value).any(|(offset, _)| is_whole(text, offset)))
    }
}

/// The tokens of a task's instructions and examples.
pub fn fixed_tokens(config: &ResearchConfig, task: Task) -> usize {
    let context = config.roles[task.role_in(config)].context;
    context.tokens - PromptBuilder::new(config, task, context, 0).room.tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overriding(file: &str, text: &str) -> Result<Prompts, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), text).unwrap();
        Prompts::default().overridden_by(folder.path(), None)
    }

    #[test]
    fn the_default_context_holds_every_example() {
        let config = ResearchConfig::default();
        for task in Task::ALL {
            let builder = PromptBuilder::new(&config, task, config.roles[task.role].context, 0);
            let draft = builder.draft(corrobora_runtime::schema::Schema::Boolean, 0.0);
            assert_eq!(draft.messages.len(), 2 + 2 * config.prompts.of(task).examples.len(), "{}", task.name);
        }
    }

    #[test]
    fn a_file_replaces_one_prompt_and_a_wrong_one_is_named() {
        let prompts = overriding("read.toml", "system = 'Pick.'\nrequest = '{purpose} {sentences}'").unwrap();
        assert_eq!((prompts.0["read"].system.as_str(), &prompts.0["plan"]), ("Pick.", &BUILT_IN[0]["plan"]));

        let problem = overriding("read.toml", "system = 'Pick.'\nrequest = '{purpose}'").unwrap_err();
        assert!(problem.ends_with("read.toml: its `request` lacks {sentences}"), "{problem}");
        assert!(overriding("reed.toml", "").unwrap_err().contains("one of plan, act, read"));
    }
}
