//! A synthetic task, the generated world, in which learning shows within minutes.
//!
//! Houses have people linked to them, and people have attributes. Each fact is a page of its own. A
//! question asks for two attributes of a person, who is named or must be found through a house. For
//! some attributes two pages disagree, and an entry in the register, which ranks below them, decides.
//! In its long form, a question asks for all that is known of the person.

mod judge;
mod language;
mod long_form;
pub(crate) mod teacher;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use corrobora_eval::datasets::questions::Question;
use corrobora_policy::scratch;
use corrobora_runtime::scope::ModelBinding;
use serde_json::{Value, json};

use crate::output::{write_error, write_rows};
use crate::recipe::{Data, World};
use crate::sft::rule_based;
use crate::{Error, seeded_rng};
use language::{ATTRIBUTES, Fact, LINKS, WHO};

/// One name in this many is kept for evaluation.
const HELD_OUT_ONE_IN: usize = 6;
/// These are shares of the questions. For the rest, the first search is enough.
const TWO_HOP_SHARE: f64 = 0.5;
const DISPUTED_SHARE: f64 = 0.3;

pub struct Files {
    pub corpus: PathBuf,
    pub data: Data,
    /// The untrained policy, if the recipe has one.
    pub model: Option<PathBuf>,
}

impl Files {
    fn of(world: &World, folder: &Path) -> Self {
        let [corpus, train, eval] =
            ["corpus", "train", "eval"].map(|name| folder.join(format!("{name}.jsonl")));
        let model = world.policy.as_ref().map(|_| folder.join("untrained"));
        Self { corpus, data: Data { train: Some(train), eval: Some(eval) }, model }
    }
}

/// Returns the limits on the training questions and on the evaluation questions.
pub(crate) fn max_questions(world: &World) -> [usize; 2] {
    if world.long_form { [3_000, 600] } else { [20_000, 2_000] }
}

/// Returns rules that stand in for the Judge's and the Rubric evolver's model.
pub fn rule_judge() -> ModelBinding {
    rule_based::binding("world's judge", judge::RuleJudge)
}

pub fn write(world: &World, seed: u64, folder: &Path) -> Result<Files, Error> {
    let mut rng = seeded_rng(seed, "world");
    let mut names = language::names();
    let mut pages = Vec::new();
    names.iter_mut().for_each(|names| rng.shuffle(names));
    let [people, houses] = names.each_ref().map(|names| names.split_at(names.len() / HELD_OUT_ONE_IN));
    let mut questions = |people, houses, count: NonZeroUsize| {
        let entities = Entities::new(people, houses, &mut pages, &mut rng);
        entities.questions(count.get(), world.long_form, &mut rng)
    };
    let mut train = questions(people.1, houses.1, world.train_questions);
    let eval = questions(people.0, houses.0, world.eval_questions);
    // Only evaluation knows the truth.
    train.iter_mut().for_each(|question| question.facts.clear());

    let files = Files::of(world, folder);
    write_rows(&files.corpus, &pages)?;
    for (file, questions) in [&files.data.train, &files.data.eval].into_iter().flatten().zip([train, eval]) {
        write_rows(file, &questions)?;
    }
    if let Some((shape, model)) = world.policy.as_ref().zip(files.model.as_ref()) {
        language::write_prompts(model, world.long_form).map_err(write_error(model))?;
        let vocabulary = language::vocabulary(world.long_form);
        scratch::create(model, shape.layers.get(), shape.width.get(), &vocabulary, rng.u64(..))
            .map_err(write_error(model))?;
    }
    Ok(files)
}

/// Each world gets its own folder under `worlds`, which any number of processes may share.
pub fn write_shared(world: &World, seed: u64, worlds: &Path) -> Result<Files, Error> {
    let folder = worlds.join(crate::digest(serde_json::json!([env!("CARGO_PKG_VERSION"), world, seed])));
    if !folder.exists() {
        let staging = folder.with_added_extension(format!("{:x}", *crate::PROCESS_ID));
        write(world, seed, &staging)?;
        if std::fs::rename(&staging, &folder).is_err() {
            // Another process wrote it first.
            std::fs::remove_dir_all(&staging).map_err(write_error(&staging))?;
        }
    }
    Ok(Files::of(world, &folder))
}

/// Entities that refer only to each other.
struct Entities<'a> {
    people: Vec<Person<'a>>,
    /// Each has a house, a relation, the linked person's index, and the URL of the page that says so.
    links: Vec<(&'a str, &'static str, usize, String)>,
}

struct Person<'a> {
    name: &'a str,
    /// Each attribute's true value, and the URL of the page that settles it.
    values: Vec<(&'static str, String)>,
    disputed: Option<usize>,
}

/// Adds a page with this fact, and returns its URL.
fn add_page(fact: Fact, pages: &mut Vec<Value>) -> String {
    let url = format!("https://world.invalid/{}", pages.len());
    pages.push(json!({"title": fact.subject, "url": url, "text": fact.to_string()}));
    url
}

impl<'a> Entities<'a> {
    fn new(
        people: &'a [String],
        houses: &'a [String],
        pages: &mut Vec<Value>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let people: Vec<Person> = people.iter().map(|name| Person::new(name, pages, rng)).collect();
        let mut links = Vec::new();
        for (house, relation) in houses.iter().flat_map(|house| LINKS.map(|link| (house.as_str(), link))) {
            let person = rng.usize(..people.len());
            let fact = Fact { relation, subject: house, value: people[person].name, is_registered: false };
            links.push((house, relation, person, add_page(fact, pages)));
        }
        Self { people, links }
    }

    /// Draws `count` distinct questions.
    fn questions(&self, count: usize, long_form: bool, rng: &mut fastrand::Rng) -> Vec<Question> {
        let mut asked = HashSet::new();
        let drawn =
            std::iter::repeat_with(|| if long_form { self.long_question(rng) } else { self.question(rng) });
        drawn.filter(|question| asked.insert(question.question.clone())).take(count).collect()
    }

    fn question(&self, rng: &mut fastrand::Rng) -> Question {
        let kind = rng.f64();
        let mut order = Vec::from_iter(0..ATTRIBUTES.len());
        rng.shuffle(&mut order);
        let wanted = [order[0], order[1]];
        let (person, whom, mut gold_urls) = if kind < TWO_HOP_SHARE {
            let (house, link, person, url) = &self.links[rng.usize(..self.links.len())];
            (&self.people[*person], format!("the {link} of {house}"), vec![url.clone()])
        } else {
            let is_disputed = |person: &Person| person.disputed.is_some_and(|at| wanted.contains(&at));
            let mut drawn = std::iter::repeat_with(|| &self.people[rng.usize(..self.people.len())]);
            let person = drawn.find(|person| is_disputed(person) == (kind < TWO_HOP_SHARE + DISPUTED_SHARE));
            let person = person.expect("the draws never end");
            (person, person.name.to_owned(), Vec::new())
        };
        gold_urls.extend(wanted.map(|at| person.values[at].1.clone()));
        let [first, second] = wanted.map(|at| ATTRIBUTES[at].0);
        let question = format!("What are the {first} and {second} of {whom}?");
        let answer = wanted.map(|at| person.values[at].0).join(", ");
        Question { question, answers: vec![answer], gold_urls, ..Question::default() }
    }

    fn long_question(&self, rng: &mut fastrand::Rng) -> Question {
        let sentence =
            |relation, subject, value| Fact { relation, subject, value, is_registered: false }.to_string();
        let (person, whom, mut facts) = if rng.f64() < TWO_HOP_SHARE {
            let (house, link, person, _) = &self.links[rng.usize(..self.links.len())];
            let person = &self.people[*person];
            (person, format!("the {link} of {house}"), vec![sentence(*link, *house, person.name)])
        } else {
            let person = &self.people[rng.usize(..self.people.len())];
            (person, person.name.to_owned(), Vec::new())
        };
        for ((attribute, _), (value, _)) in ATTRIBUTES.iter().zip(&person.values) {
            facts.push(sentence(*attribute, person.name, *value));
        }
        Question { question: format!("{WHO}{whom}?"), facts, ..Question::default() }
    }
}

impl<'a> Person<'a> {
    fn new(name: &'a str, pages: &mut Vec<Value>, rng: &mut fastrand::Rng) -> Self {
        let disputed = rng.bool().then(|| rng.usize(..ATTRIBUTES.len()));
        let mut values = Vec::new();
        for (at, (relation, mut choices)) in ATTRIBUTES.into_iter().enumerate() {
            rng.shuffle(&mut choices);
            let fact = |value, is_registered| Fact { relation, subject: name, value, is_registered };
            let mut settled = (choices[0], add_page(fact(choices[0], false), pages));
            if disputed == Some(at) {
                add_page(fact(choices[1], false), pages);
                let truth = choices[rng.usize(..2)];
                settled = (truth, add_page(fact(truth, true), pages));
            }
            values.push(settled);
        }
        Self { name, values, disputed }
    }
}
