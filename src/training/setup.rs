//! From a recipe and the settings to all that training works with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use corrobora_agents::config::ResearchConfig;
use corrobora_runtime::events::Sink;
use corrobora_runtime::fingerprint::Inputs;
use corrobora_runtime::model::Role;
use corrobora_runtime::scope::ModelBinding;
use corrobora_training::output::Output;
use corrobora_training::recipe::{Recipe, Teacher, World};
use corrobora_training::split::Split;
use corrobora_training::training_context::{GraderModel, Pauses, TrainingContext};
use corrobora_training::{self as training, split, synthetic, trainer};
use tokio_util::sync::CancellationToken;

use super::{Trained, Training, config};
use crate::event::send_warnings;
use crate::handle::Inner;
use crate::registry::contexts;
use crate::registry::queues::TaskKind;
use crate::settings::{Settings, load};
use crate::stored::snapshot::Snapshot;
use crate::work::blocking;
use crate::{Approach, Device, Error, Event, ModelOptions, Precision, Profile, inputs};

pub(super) async fn train(
    inner: &Inner,
    training: Training,
    events: Sink<Event>,
    stop: CancellationToken,
) -> Result<Trained, Error> {
    let Training { recipe: path, out, steps, data, reward } = training;
    let recipe = Recipe::read(&path, data.clone()).map_err(Error::training)?;
    let table = |name, table: &toml::Table| load::from_table(table.clone(), &path, name);
    let settings = inner.explicit.clone().over(&table("research.", &recipe.research)?);
    let model_table =
        |name, given: &Option<toml::Table>| given.as_ref().map(|given| table(name, given)).transpose();
    let mut teacher = model_table("teacher.", &recipe.teacher)?;
    if let Some(teacher) = &mut teacher {
        // Under a budget of money, the teacher needs prices too.
        teacher.budget.max_cost = settings.budget.max_cost;
        teacher.budget()?;
    }
    let grader_settings = [model_table("judge.", &recipe.judge)?, model_table("evolver.", &recipe.evolver)?];
    let all = [&teacher].into_iter().chain(&grader_settings).flatten().chain([&settings]);
    Settings::check_keys(all)?;
    check_sources(&recipe, &settings)?;
    inner.queues.connect(&settings.nats).await?;

    let output = Output::open(&out).map_err(Error::training)?;
    let mut snapshot =
        Snapshot::of(output.snapshot(), &for_defaults(&recipe, &settings, grader_settings[0].as_ref()))?;
    if snapshot.recipe.is_null() {
        snapshot.recipe = training::recipe::defaults::current();
    }
    let mut recipe = Recipe::read_with_defaults(&path, data, &snapshot.recipe).map_err(Error::training)?;
    let seed = settings.research.seed.or(snapshot.defaults.research.seed).unwrap_or_default();
    let changes = trainer::check(&recipe, seed, &output).map_err(Error::training)?;
    send_warnings(&events, output.warnings.iter().cloned().chain(changes));
    let world_folder = output.folder().join("world");
    let settings =
        resolve_settings(&mut recipe, settings, &snapshot.defaults, synthetic::write, world_folder.clone())
            .await?;
    let mut method = snapshot.research_config(&settings)?;
    let budget = settings.budget()?;
    let author = method.writer_role();
    let own = settings.options_of(author);
    if !matches!(method.approach, Approach::Argus | Approach::Searcher) || method.check_citations {
        return Err(Error::input(
            "only the methods `argus` and `searcher` train, and without `check_citations`",
        ));
    }
    method.check("the recipe").map_err(Error::input)?;
    method.prompts = method.prompts.without_date();
    method.prompts = if recipe.examples { method.prompts } else { method.prompts.without_examples() };
    let Split { train, eval, train_digest } =
        split::questions(&recipe, &method, &events.adapt(Event::from)).map_err(Error::training)?;
    if recipe.lora.is_none() && own.placement().precision == Some(Precision::Int8) {
        events.send(Event::warning(
            "every weight is trained in int8, which hides small updates; prefer bf16".into(),
        ));
    }

    let (settings, withheld) =
        withhold_answers(settings, &recipe, &path, output.folder(), &inner.home).await?;
    let (sources, warnings) = inner.sources.open(&settings.sources, &events).await?;
    send_warnings(&events, withheld.into_iter().chain(warnings));
    let bindings = inner.models.bindings(&settings, &Role::RESEARCH, &events).await?;
    if !snapshot.has_base_token_count {
        contexts::fit_token_rates(&mut method.roles, &bindings, None).await?;
    }
    let inputs = inputs(&settings, &world_folder).await?;
    let roles = inner.models.policy_roles(&settings, &events).await?;
    let sources = Arc::new(sources);
    let prompts = method.prompts.clone();
    let graders = graders(inner, &recipe, grader_settings, &events).await?;
    let mut origins = origins(&settings, author, output.folder());
    let all_roles = Vec::from_iter(Role::RESEARCH.into_iter().chain(graders.keys().copied()));
    for (name, digest) in snapshot.prompt_terms(&prompts, &all_roles, training::digest) {
        origins[name] = digest;
    }
    let training_context = TrainingContext {
        swarm: inner.swarm.clone(),
        supervisor: inner.root.child().await.map_err(Error::failure)?,
        policy: Arc::unwrap_or_clone(inner.models.policies.get(&own, &events).await?)
            .with_date(output.date()),
        base_model: own.name().to_owned(),
        teacher: binding(inner, teacher, &events).await?,
        graders,
        max_journal_runs: recipe.keep.runs,
        pauses: Pauses::new(events.adapt(Event::from)),
        method: ResearchConfig { sources: sources.source_infos(), ..method.clone() },
        queue: inner.queues.get(TaskKind::Rollouts, &settings, &inner.models, &sources, &events).await?,
        sources,
        origins,
        inputs,
        snapshot: snapshot.to_json(&prompts)?,
        time_limit: settings.budget.max_time.map(|limit| limit.0),
        roles: roles.clone(),
        bindings,
        reward,
        budget,
        train,
        train_digest,
        eval,
        events: events.adapt(Event::from),
    };
    let result = trainer::train(recipe, training_context, output.clone(), steps, stop)
        .await
        .map_err(Error::training)?;
    config::write(settings, &roles, &method, result, output.folder())
}

/// Returns the settings that a new training's default profiles follow from.
fn for_defaults(recipe: &Recipe, settings: &Settings, judge: Option<&Settings>) -> Settings {
    let mut settings = settings.clone();
    let mut teachers = recipe.stages.iter().filter_map(|stage| stage.sft.as_ref()?.teacher.as_ref());
    // Teachers that follow rules write the small profile's replies.
    if recipe.world.is_some() || teachers.any(|teacher| matches!(teacher, Teacher::Gold | Teacher::Formats)) {
        settings.every_role.profile.get_or_insert(Profile::Small);
    }
    if let Some(judge) = judge {
        settings.judge.profile = Some(judge.profile_of(Role::Navigator));
    }
    settings
}

fn check_sources(recipe: &Recipe, settings: &Settings) -> Result<(), Error> {
    if recipe.world.is_none() && settings.sources.are_unnamed() {
        return Err(Error::input(
            "these questions have no source; give --corpus or --search, or set one under [research]",
        ));
    }
    Ok(())
}

/// Returns the pinned settings that training uses. If the recipe has a synthetic world, that is written to `folder`, and
/// becomes the corpus and the recipe's data.
async fn resolve_settings(
    recipe: &mut Recipe,
    mut settings: Settings,
    defaults: &Settings,
    write: fn(&World, u64, &Path) -> Result<synthetic::Files, training::Error>,
    folder: PathBuf,
) -> Result<Settings, Error> {
    if let Some(world) = recipe.world.clone() {
        let seed = settings.research.seed.or(defaults.research.seed).unwrap_or_default();
        let synthetic::Files { corpus, data, model } =
            blocking(move || write(&world, seed, &folder).map_err(Error::training)).await?;
        settings = in_world(settings, &corpus, model.as_deref())?;
        recipe.data = data;
    }
    let mut settings = settings.pinned_to(defaults);
    let own = settings.options_of(settings.research_config()?.writer_role());
    if own.endpoint_name().is_some() {
        return Err(Error::input(
            "only an embedded model can be trained; leave `base_url` to [teacher], [judge] and the other roles",
        ));
    }
    // The CPU's default, int8, would round small updates away. Roles that share the model must go on sharing it.
    let is_in_int8_by_default = |options: &ModelOptions| {
        options.placement().device == Device::Cpu && options.placement().precision.is_none()
    };
    if recipe.lora.is_none() && is_in_int8_by_default(&own) {
        for role in Role::RESEARCH {
            let options = settings.options_of(role);
            if options.embedded_name() == own.embedded_name() && is_in_int8_by_default(&options) {
                let options = settings.own_options(role);
                *options = options.clone().precision(Precision::Bf16);
            }
        }
    }
    Ok(settings)
}

/// The settings with a corpus that cannot give the answers away, and a warning for each file that this takes out.
async fn withhold_answers(
    mut settings: Settings,
    recipe: &Recipe,
    recipe_path: &Path,
    out: &Path,
    home: &Path,
) -> Result<(Settings, Vec<String>), Error> {
    let sft_files = recipe.stages.iter().filter_map(|stage| stage.sft.as_ref()?.file.clone());
    let keys = Vec::from_iter(
        recipe.data.train.clone().into_iter().chain(recipe.data.eval.clone()).chain(sft_files),
    );
    // The recipe may be edited between steps, and is no document.
    let own_files = [training::output::outputs(out), vec![recipe_path.to_owned()]].concat();
    let home = home.to_owned();
    let withhold = move || {
        let keys = Vec::from_iter(keys.iter().map(PathBuf::as_path));
        let warnings = inputs::withhold_answers(&mut settings, &keys, own_files, &home);
        (settings, warnings)
    };
    tokio::task::spawn_blocking(withhold).await.map_err(Error::failed)
}

/// Fingerprints of the corpus and of the weights. What a world makes follows from the recipe, and is left out.
async fn inputs(settings: &Settings, world_folder: &Path) -> Result<Inputs, Error> {
    let mut settings = settings.clone();
    settings.sources.corpus.take_if(|roots| roots.iter().all(|root| root.starts_with(world_folder)));
    let is_given = |role: &Role| !Path::new(settings.options_of(*role).name()).starts_with(world_folder);
    let roles = Vec::from_iter(Role::RESEARCH.into_iter().filter(is_given));
    blocking(move || inputs::read(Inputs::new(), &settings, &roles)).await
}

/// The settings that a training by this recipe has. A worker is sent its questions, so it needs no file of them.
#[cfg(feature = "nats")]
pub(crate) async fn worker_settings(inner: &Inner, path: &Path) -> Result<Settings, Error> {
    let sent = training::recipe::Data { train: Some(PathBuf::new()), eval: Some(PathBuf::new()) };
    let mut recipe = Recipe::read(path, Default::default())
        .or_else(|_| Recipe::read(path, sent))
        .map_err(Error::training)?;
    let settings =
        inner.explicit.clone().over(&load::from_table(recipe.research.clone(), path, "research.")?);
    recipe.world.take_if(|world| world.policy.is_none() && !settings.sources.are_unnamed());
    check_sources(&recipe, &settings)?;
    let defaults = for_defaults(&recipe, &settings, None).defaults();
    resolve_settings(&mut recipe, settings, &defaults, synthetic::write_shared, inner.home.join("worlds"))
        .await
}

#[cfg(feature = "nats")]
pub(crate) async fn rollout_worker(
    inner: &Inner,
    settings: &Settings,
    events: &Sink<Event>,
) -> Result<training::RolloutWorker, Error> {
    let policy = inner
        .models
        .policies
        .get(&settings.options_of(settings.research_config()?.writer_role()), events)
        .await?;
    let roles = inner.models.policy_roles(settings, events).await?;
    Ok(training::RolloutWorker::new(inner.swarm.clone(), Arc::unwrap_or_clone(policy), roles))
}

/// The starting weights and the sources, by name. A world's are in the output folder, which may be moved.
fn origins(settings: &Settings, author: Role, out: &Path) -> serde_json::Value {
    let own = settings.options_of(author);
    let sources = &settings.sources;
    let name = |path: &Path| path.strip_prefix(out).unwrap_or(path).to_string_lossy().into_owned();
    let corpus: Vec<String> = sources.corpus.iter().flatten().map(|path| name(path)).collect();
    let model = name(own.name().as_ref());
    let adapter = own.adapter_folder().map(name);
    serde_json::json!({"model": model, "adapter": adapter, "corpus": corpus, "search": sources.redacted().search, "services": sources.service_terms()})
}

fn in_world(mut settings: Settings, corpus: &Path, model: Option<&Path>) -> Result<Settings, Error> {
    if !settings.sources.are_unnamed() {
        return Err(Error::input(
            "a [world] is its own corpus; to search other sources, give their questions with --data",
        ));
    }
    settings.sources.corpus = Some(vec![corpus.to_owned()]);
    if let Some(model) = model {
        if settings.options_of(Role::Navigator).embedded_name().is_some() {
            return Err(Error::input(
                "`world.policy` makes a new model; remove it to train the one that is named",
            ));
        }
        settings.every_role = settings.every_role.model(model.to_string_lossy());
    }
    Ok(settings)
}

async fn binding(
    inner: &Inner,
    settings: Option<Settings>,
    events: &Sink<Event>,
) -> Result<Option<ModelBinding>, Error> {
    let Some(settings) = settings else { return Ok(None) };
    inner.models.binding(&settings.pinned(), Role::Navigator, events).await.map(Some)
}

/// The Judge's model writes rubrics too, unless another is named. With neither, a long-form world's rules do both.
async fn graders(
    inner: &Inner,
    recipe: &Recipe,
    named: [Option<Settings>; 2],
    events: &Sink<Event>,
) -> Result<BTreeMap<Role, GraderModel>, Error> {
    let mut fallback = recipe
        .is_long_form_world()
        .then(|| GraderModel { binding: synthetic::rule_judge(), context_tokens: None });
    let mut graders = BTreeMap::new();
    for (role, settings) in [Role::Judge, Role::Evolver].into_iter().zip(named) {
        let context_tokens = settings.as_ref().and_then(|settings| settings.every_role.context_tokens);
        fallback = binding(inner, settings, events)
            .await?
            .map(|binding| GraderModel { binding, context_tokens })
            .or(fallback);
        graders.extend(fallback.clone().map(|grader| (role, grader)));
    }
    Ok(graders)
}
