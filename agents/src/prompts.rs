//! The prompts, which a user may replace file by file.

mod sheet;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

pub(crate) use sheet::{Sheet, fitting};

/// A kind of decision. Its name is that of its prompt file and of its reply's schema.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    name: &'static str,
    slots: &'static [&'static str],
    built_in: &'static str,
}

macro_rules! task {
    ($name:literal, $($slot:literal),+) => {
        Task { name: $name, slots: &[$($slot),+], built_in: include_str!(concat!("../prompts/", $name, ".toml")) }
    };
}

impl Task {
    pub const PLAN: Self = task!("plan", "question", "count", "angle");
    pub const ACT: Self = task!("act", "question", "history", "notes");
    pub const READ: Self = task!("read", "purpose", "sentences");
    pub const OBSERVE: Self = task!("observe", "question", "notes");
    pub const LABEL: Self = task!("label", "claim", "evidence");
    pub const VERIFY: Self = task!("verify", "question", "history", "graph");
    pub const ANSWER: Self = task!("answer", "question", "graph");
    pub const OUTLINE: Self = task!("outline", "question", "graph");
    pub const SECTION: Self = task!("section", "question", "outline", "heading", "graph");
    const ALL: [Self; 9] = [
        Self::PLAN,
        Self::ACT,
        Self::READ,
        Self::OBSERVE,
        Self::LABEL,
        Self::VERIFY,
        Self::ANSWER,
        Self::OUTLINE,
        Self::SECTION,
    ];
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Prompt {
    system: String,
    /// The last message, with `{slots}` to fill.
    request: String,
    /// Values for the slots, and a `reply`.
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

static BUILT_IN: LazyLock<BTreeMap<String, Prompt>> = LazyLock::new(|| {
    let parse = |task: Task| Prompt::parse(task, task.built_in).expect("built-in prompts are well formed");
    Task::ALL.into_iter().map(|task| (task.name.to_owned(), parse(task))).collect()
});

/// Stored with each run, so that it resumes and replays with the prompts that it began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prompts(BTreeMap<String, Prompt>);

impl Default for Prompts {
    fn default() -> Self {
        Self(BUILT_IN.clone())
    }
}

impl Prompts {
    /// The built-in prompts, with those that `folder` has a file for replaced.
    pub fn overridden_by(folder: &Path) -> Result<Self, String> {
        let unreadable = |error| format!("cannot read the prompts folder {}: {error}", folder.display());
        let mut prompts = Self::default();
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
            prompts.0.insert(name, Prompt::parse(task, &text).map_err(unusable)?);
        }
        Ok(prompts)
    }

    pub(crate) fn is_in_an_example(&self, text: &str) -> bool {
        let mut examples = self.0.values().flat_map(|prompt| &prompt.examples);
        examples.any(|example| example.get("reply").is_some_and(|reply| reply.contains(text)))
    }

    pub(crate) fn sheet(&self, task: Task, context_tokens: usize, reply_tokens: usize) -> Sheet<'_> {
        let prompt = self.0.get(task.name).unwrap_or_else(|| &BUILT_IN[task.name]);
        Sheet::new(task, prompt, context_tokens, reply_tokens)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overriding(file: &str, text: &str) -> Result<Prompts, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(file), text).unwrap();
        Prompts::overridden_by(folder.path())
    }

    #[test]
    fn a_file_replaces_one_prompt_and_a_wrong_one_is_named() {
        let prompts = overriding("read.toml", "system = 'Pick.'\nrequest = '{purpose} {sentences}'").unwrap();
        assert_eq!((prompts.0["read"].system.as_str(), &prompts.0["plan"]), ("Pick.", &BUILT_IN["plan"]));

        let problem = overriding("read.toml", "system = 'Pick.'\nrequest = '{purpose}'").unwrap_err();
        assert!(problem.ends_with("read.toml: its `request` lacks {sentences}"), "{problem}");
        assert!(overriding("reed.toml", "").unwrap_err().contains("one of plan, act, read"));
    }
}
