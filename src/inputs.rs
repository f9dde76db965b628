//! The files that an experiment or a training depends on: which of them it must not search, and their fingerprints.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use corrobora_eval::experiment::folder;
use corrobora_retrieval::corpus;
use corrobora_runtime::fingerprint::{Contents, Inputs};
use corrobora_runtime::model::Role;

use crate::settings::Settings;
use crate::{Error, ModelOptions};

/// Leaves out of the corpus whatever would give its answers away: the `answer_keys` and any copies of them, the results
/// of experiments and trainings, and the data folder. It returns a warning for each key and each other folder of results.
/// It also leaves out the command's own settings and log, since a change to those must not keep it from resuming.
/// It blocks.
///
/// `settings` are pinned. `outputs` are the files and folders that this work will write.
pub(crate) fn withhold_answers(
    settings: &mut Settings,
    answer_keys: &[&Path],
    outputs: Vec<PathBuf>,
    home: &Path,
) -> Vec<String> {
    let roots = settings.sources.corpus_paths().cloned().unwrap_or_default();
    let mut withheld = Vec::from_iter(outputs.iter().map(PathBuf::as_path).chain([home]).map(resolved));
    // A generated world's corpus lies among the outputs.
    withheld.retain(|path| {
        roots.iter().any(|root| path.starts_with(root)) && !roots.iter().any(|root| root.starts_with(path))
    });

    let keys = Vec::from_iter(answer_keys.iter().filter_map(|path| std::fs::read(path).ok()));
    let is_copy = |file: &Path, key: &[u8]| {
        file.metadata().is_ok_and(|it| it.len() == key.len() as u64)
            && std::fs::read(file).is_ok_and(|it| it == key)
    };
    let streams = ["/dev/stdout", "/dev/stderr"].map(|stream| resolved(Path::new(stream)));
    let mut warnings = Vec::new();
    let mut results = HashMap::new();
    for file in corpus::files(&roots, &withheld) {
        let mut folders =
            file.ancestors().skip(1).take_while(|it| roots.iter().any(|root| it.starts_with(root)));
        let result = folders.find_map(|folder| {
            let paths = results.entry(folder.to_owned()).or_insert_with(|| results_in(folder));
            paths.iter().find(|path| file.starts_with(path)).cloned()
        });
        if let Some(result) = result {
            withheld.push(result);
        } else if streams.contains(&file) || file.ends_with("corrobora.toml") || is_new_and_empty(&file) {
            withheld.push(file);
        } else if keys.iter().any(|key| is_copy(&file, key)) {
            warnings.push(format!("skipped {}: it holds the answers", file.display()));
            withheld.push(file);
        }
    }
    let mut others =
        Vec::from_iter(results.into_iter().filter(|(_, paths)| !paths.is_empty()).map(|(it, _)| it));
    others.retain(|folder| !outputs.iter().any(|own| resolved(own).parent() == Some(folder)));
    others.sort();
    warnings.extend(
        others.iter().map(|it| format!("skipped the results in {}: they hold answers", it.display())),
    );
    withheld.dedup();
    settings.sources.withheld = withheld;
    warnings
}

/// Whether the file looks like one that `tee` has just opened for the command's output.
fn is_new_and_empty(file: &Path) -> bool {
    let Ok(metadata) = file.metadata() else { return false };
    let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
    metadata.len() == 0 && age.is_none_or(|age| age < Duration::from_secs(60))
}

/// What an experiment or a training has written in this folder, if it is the output of one.
fn results_in(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if folder::holds_experiment(folder) {
        paths.extend(folder::outputs(folder));
    }
    #[cfg(feature = "train")]
    if corrobora_training::output::holds_training(folder) {
        paths.extend(corrobora_training::output::outputs(folder));
    }
    paths
}

/// Makes a path absolute, and resolves the links in the part of it that exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let existing =
        path.ancestors().find_map(|part| Some((part.canonicalize().ok()?, path.strip_prefix(part).ok()?)));
    existing
        .map_or_else(|| path.clone(), |(start, rest)| start.components().chain(rest.components()).collect())
}

/// Adds fingerprints of the corpus, and of these roles' embedded models and adapters, under the names of their settings.
/// What `inputs` already has is not read again, and what is not on this machine is left out. It blocks.
pub(crate) fn read(mut inputs: Inputs, settings: &Settings, roles: &[Role]) -> Result<Inputs, Error> {
    let mut lists = Vec::new();
    if let Some(roots) =
        settings.sources.corpus_paths().filter(|roots| roots.iter().all(|root| root.exists()))
    {
        let files = corpus::files(roots, &settings.sources.withheld).into_iter();
        lists.push(("corpus".to_owned(), files.filter(|file| corpus::is_readable(file)).collect()));
    }
    for &role in roles {
        let files = weights(&settings.options_of(role));
        lists.extend(files.into_iter().map(|(setting, files)| (format!("{}.{setting}", role.name()), files)));
    }
    // Roles often share a model.
    let mut known = HashMap::<Vec<PathBuf>, Contents>::new();
    lists.retain(|(name, _)| !inputs.contains_key(name));
    for (name, files) in lists {
        let contents = known.remove(&files).map_or_else(|| Contents::read(files.clone()), Ok);
        let contents = contents.map_err(Error::input)?;
        inputs.insert(name, contents.clone());
        known.insert(files, contents);
    }
    Ok(inputs)
}

/// The files of an embedded model and its adapter. If a folder lacks some, loading it reports that later.
#[cfg(feature = "local")]
fn weights(options: &ModelOptions) -> Vec<(&'static str, Vec<PathBuf>)> {
    use corrobora_policy::{adapter_files, hub::Hub, model_files};
    if options.endpoint_name().is_some() {
        return Vec::new();
    }
    let model = Hub::from_environment().local(options.name()).and_then(|folder| model_files(&folder).ok());
    let adapter = options.adapter_folder().map(adapter_files);
    let found =
        [("model", model), ("adapter", adapter)].into_iter().filter_map(|(name, files)| Some((name, files?)));
    found.filter(|(_, files)| files.iter().all(|file| file.exists())).collect()
}

#[cfg(not(feature = "local"))]
fn weights(_: &ModelOptions) -> Vec<(&'static str, Vec<PathBuf>)> {
    Vec::new()
}
