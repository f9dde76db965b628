//! Config files that research with trained weights as their evaluation did.

use std::path::Path;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::prompts::TRAINED_WITH;
use corrobora_runtime::model::Role;
use corrobora_training::output::write_file;
use corrobora_training::trainer::{TrainingResult, Weights};

use super::{BestWeights, Trained};
use crate::settings::Settings;
use crate::{Error, home};

/// `roles` are those that the policy plays.
pub(super) fn write(
    settings: Settings,
    roles: &[Role],
    research: &ResearchConfig,
    TrainingResult { last, best, is_full_fine_tune, is_finished, releases }: TrainingResult,
    out: &Path,
) -> Result<Trained, Error> {
    let folder = out.join(TRAINED_WITH);
    research
        .save_prompts(&folder, &Role::RESEARCH)
        .map_err(|error| Error::failed(format!("cannot write {}: {error}", folder.display())))?;
    let config = |name: &str, weights: &Weights| {
        let mut settings =
            Settings { nats: Default::default(), sources: settings.sources.redacted(), ..settings.clone() };
        settings.files.prompts = Some(folder.clone());
        for &role in roles {
            let own = if weights.trained_roles.contains(&role) {
                Some(&weights.folder)
            } else {
                weights.fixed.as_ref()
            };
            let Some(own) = own else { continue };
            let options = settings.own_options(role);
            *options = if is_full_fine_tune {
                options.clone().model(own.to_string_lossy())
            } else {
                options.clone().adapter(own)
            };
        }
        let written = toml::to_string(&settings).map_err(Error::failed)?;
        write_file(&out.join(name), written.as_bytes()).map_err(Error::training).map(|()| out.join(name))
    };
    let of_best = |best: Weights| {
        let config = config("best.toml", &best)?;
        let eval_score = best.eval_score.unwrap_or_default();
        Ok::<_, Error>(BestWeights { weights: best.folder, config, step: best.steps, eval_score })
    };
    Ok(Trained {
        config: config(home::CONFIG_FILE, &last)?,
        weights: last.folder,
        steps: last.steps,
        eval_score: last.eval_score,
        is_finished,
        best: best.map(of_best).transpose()?,
        releases,
    })
}
