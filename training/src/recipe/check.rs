//! Validates what a recipe's types leave unchecked.

use std::fmt::Display;

use corrobora_agents::config::MAX_SEARCHERS;
use corrobora_agents::prompts::task_names;
use corrobora_policy::scratch::HEAD_DIM;
use corrobora_runtime::model::Role;

use super::{EvalMetric, Grpo, Recipe, RewardKind, RewardParts, Sft, Stage, Teacher, World};
use crate::synthetic;

const MAX_BATCH: usize = 4096;

fn require(condition: bool, message: impl ToString) -> Result<(), String> {
    if condition { Ok(()) } else { Err(message.to_string()) }
}

fn within<T: PartialOrd + Display>(key: &str, value: T, min: T, max: T) -> Result<(), String> {
    require(min <= value && value <= max, format!("`{key}` is {value}, and must be from {min} to {max}"))
}

impl Recipe {
    pub(super) fn check(&self) -> Result<(), String> {
        if self.data.train.is_none() {
            require(
                self.world.is_some(),
                "`data.train` is missing; name a file of questions, or add a [world]",
            )?;
            require(
                self.data.eval.is_none(),
                "`data.eval` needs `data.train`; a world has its own questions",
            )?;
        }
        if let Some(world) = &self.world {
            self.check_world(world)?;
        }
        if let Some(lora) = &self.lora {
            within("lora.rank", lora.rank.get(), 1, 1024)?;
            within("lora.alpha", lora.alpha, 0.001, 4096.0)?;
        }
        require(
            self.keep.checkpoints >= 2,
            "`keep.checkpoints` must be at least 2, so that a damaged one has another behind it",
        )?;
        if self.eval.score == Some(EvalMetric::Rubrics) {
            require(self.can_score_rubrics(), "`eval.score` is `rubrics`; name a model under [judge]")?;
        }
        require(!self.stages.is_empty(), "`stage` is missing; add a [[stage]]")?;
        for (at, stage) in self.stages.iter().enumerate() {
            let is_new = self.stages[..at].iter().all(|other| !other.name.eq_ignore_ascii_case(&stage.name));
            require(is_new, "`name` is that of an earlier stage")
                .and_then(|()| self.check_stage(stage))
                .map_err(|problem| format!("stage {}: {problem}", at + 1))?;
        }
        Ok(())
    }

    fn can_score_rubrics(&self) -> bool {
        self.judge.is_some() || self.is_long_form_world()
    }

    fn check_world(&self, world: &World) -> Result<(), String> {
        let [max_train, max_eval] = synthetic::max_questions(world);
        within("world.train_questions", world.train_questions.get(), 1, max_train)?;
        within("world.eval_questions", world.eval_questions.get(), 1, max_eval)?;
        let Some(shape) = &world.policy else { return Ok(()) };
        let width = shape.width.get();
        within("world.policy.layers", shape.layers.get(), 1, 32)?;
        within("world.policy.width", width, HEAD_DIM, 2048)?;
        require(
            width.is_multiple_of(HEAD_DIM),
            format!("`world.policy.width` must be a multiple of {HEAD_DIM}"),
        )?;
        require(
            self.data.train.is_none(),
            "`world.policy` knows only the world's words, so it cannot train on other questions",
        )?;
        require(self.lora.is_none(), "`lora` would leave the weights of `world.policy` random; remove it")
    }

    fn check_stage(&self, stage: &Stage) -> Result<(), String> {
        let Stage { name, learning_rate, betas, .. } = stage;
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        require(
            is_plain && (1..=64).contains(&name.len()),
            "`name` names a folder: keep to a few letters, digits, - and _",
        )?;
        within("steps", stage.steps.get(), 1, u32::MAX as usize)?;
        require(
            *learning_rate > 0.0 && *learning_rate <= 1.0,
            "`learning_rate` must be above 0 and at most 1",
        )?;
        within("weight_decay", stage.weight_decay, 0.0, 1.0)?;
        require(stage.max_grad_norm > 0.0, "`max_grad_norm` must be above 0; inf turns clipping off")?;
        require(betas.iter().all(|beta| (0.0..1.0).contains(beta)), "`betas` must be from 0 to less than 1")?;
        match (&stage.sft, &stage.grpo) {
            (Some(sft), None) => self.check_sft(sft),
            (None, Some(grpo)) => self.check_grpo(grpo),
            _ => Err("it needs one of `[stage.sft]` and `[stage.grpo]`".into()),
        }
    }

    fn check_sft(&self, sft: &Sft) -> Result<(), String> {
        let sources = sft.teacher.iter().count() + sft.journal.iter().count() + sft.file.iter().count();
        require(sources == 1, "`sft` needs one of `teacher`, `journal` and `file`")?;
        if sft.teacher == Some(Teacher::Formats) {
            let is_in_world = self.world.is_some() && self.data.train.is_none();
            require(is_in_world, "`sft.teacher` is `formats`, which reads only a [world]")?;
        } else if sft.teacher == Some(Teacher::Model) {
            require(self.teacher.is_some(), "`sft.teacher` is `model`; name it under [teacher]")?;
        }
        let are_trained = !sft.roles.is_empty() && sft.roles.iter().all(|role| Role::RESEARCH.contains(role));
        require(are_trained, "`sft.roles` must be among navigator, searcher and reader")?;
        sft.k.iter().try_for_each(|&k| within("sft.k", k, 1, MAX_SEARCHERS))?;
        within("sft.min_f1", sft.min_f1, 0.0, 1.0)?;
        for (key, threshold) in
            [("sft.min_rubric", sft.min_rubric), ("sft.min_citation_precision", sft.min_citation_precision)]
        {
            let Some(threshold) = threshold else { continue };
            within(key, threshold, 0.0, 1.0)?;
            let can_judge = sft.teacher.is_some() && self.can_score_rubrics();
            require(can_judge, format!("`{key}` needs a `teacher`, and a model under [judge]"))?;
        }
        within("sft.batch", sft.batch, 1, MAX_BATCH)?;
        require(sft.max_tokens > 0, "`sft.max_tokens` must be above 0")?;
        let tasks = Vec::from_iter(task_names());
        for (task, &weight) in &sft.mix {
            let key = format!("sft.mix.{task}");
            require(tasks.contains(&task.as_str()), format!("`{key}` is none of {}", tasks.join(", ")))?;
            within(&key, weight, 0.0, 100.0)?;
        }
        Ok(())
    }

    fn check_grpo(&self, grpo: &Grpo) -> Result<(), String> {
        within("grpo.questions", grpo.questions, 1, MAX_BATCH)?;
        within("grpo.rollouts", grpo.rollouts, 2, 256)?;
        within("grpo.temperature", grpo.temperature, 0.05, 10.0)?;
        within("grpo.lambda", grpo.lambda, 0.0, 10.0)?;
        within("grpo.epsilon", grpo.epsilon, 0.0, 1.0)?;
        within("grpo.beta", grpo.beta, 0.0, 100.0)?;
        within("grpo.updates", grpo.updates, 1, 64)?;
        within("grpo.ahead", grpo.ahead, 0, 8)?;
        within("grpo.evolving_rubrics", grpo.evolving_rubrics, 0, 64)?;
        if grpo.reward == RewardKind::Rubrics {
            require(self.can_score_rubrics(), "`grpo.reward` is `rubrics`; name a model under [judge]")?;
        } else {
            require(!self.is_long_form_world(), "`grpo.reward` must be `rubrics` in a long-form world")?;
            require(grpo.weights.is_none(), "`grpo.weights` needs `reward = \"rubrics\"`")?;
        }
        if let Some(RewardParts { rubric, citation, format, search }) = grpo.weights {
            for weight in [rubric, citation, format, search] {
                within("grpo.weights", weight, 0.0, 100.0)?;
            }
            require(rubric + citation + format + search > 0.0, "`grpo.weights` are all 0")?;
        }
        let has_judge = grpo.reward != RewardKind::Judge || self.judge.is_some();
        require(has_judge, "`grpo.reward` is `judge`; name its model under [judge]")
    }
}
