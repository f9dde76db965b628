//! A generated world in which learning shows within minutes.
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

use corrobora_eval::questions::Question;
use corrobora_policy::scratch;
use corrobora_runtime::scope::ModelBinding;
use serde_json::{Value, json};

use crate::output::write_rows;
use crate::recipe::{Data, World};
use crate::teaching::rules;
use crate::{Error, random};
use language::{ATTRIBUTES, Fact, LINKS, WHO};

/// Of the names, one in so many is kept for evaluation.
const HELD_OUT: usize = 6;
/// Of the questions. The rest name the person, and their first search is enough.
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

/// To train on, and to evaluate on.
pub(crate) fn most_questions(world: &World) -> [usize; 2] {
    if world.long_form { [3_000, 600] } else { [20_000, 2_000] }
}

/// Rules that stand in for the Judge's and the Rubric evolver's model.
pub fn panel() -> ModelBinding {
    rules::binding("world's judge", judge::Literal)
}

pub fn write(world: &World, seed: u64, folder: &Path) -> Result<Files, Error> {
    let (mut random, mut names, mut pages) = (random(seed, "world"), language::names(), Vec::new());
    names.iter_mut().for_each(|names| random.shuffle(names));
    let [people, houses] = names.each_ref().map(|names| names.split_at(names.len() / HELD_OUT));
    let mut questions = |people, houses, count: NonZeroUsize| {
        Land::new(people, houses, &mut pages, &mut random).questions(
            count.get(),
            world.long_form,
            &mut random,
        )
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
        language::write_prompts(model, world.long_form)
            .and_then(|()| {
                scratch::create(
                    model,
                    shape.layers.get(),
                    shape.width.get(),
                    &language::pieces(world.long_form),
                    random.u64(..),
                )
            })
            .map_err(crate::output::unwritable(model))?;
    }
    Ok(files)
}

/// Each world gets its own folder under `worlds`, which any number of processes may share.
pub fn write_shared(world: &World, seed: u64, worlds: &Path) -> Result<Files, Error> {
    let folder = worlds.join(crate::digest(serde_json::json!([env!("CARGO_PKG_VERSION"), world, seed])));
    if !folder.exists() {
        let own = folder.with_added_extension(format!("{:x}", *crate::PROCESS));
        write(world, seed, &own)?;
        if std::fs::rename(&own, &folder).is_err() {
            // Another was first.
            std::fs::remove_dir_all(&own).map_err(crate::output::unwritable(&own))?;
        }
    }
    Ok(Files::of(world, &folder))
}

/// Entities that refer only to each other.
struct Land<'a> {
    people: Vec<Person<'a>>,
    /// A house, a link, the person linked, and the page that says so.
    links: Vec<(&'a str, &'static str, usize, String)>,
}

struct Person<'a> {
    name: &'a str,
    /// For each attribute, its true value and the page that settles it.
    values: Vec<(&'static str, String)>,
    disputed: Option<usize>,
}

/// Gives the page's address.
fn publish(fact: Fact, pages: &mut Vec<Value>) -> String {
    let url = format!("https://world.invalid/{}", pages.len());
    pages.push(json!({"title": fact.subject, "url": url, "text": fact.to_string()}));
    url
}

impl<'a> Land<'a> {
    fn new(
        people: &'a [String],
        houses: &'a [String],
        pages: &mut Vec<Value>,
        random: &mut fastrand::Rng,
    ) -> Self {
        let people: Vec<Person> = people.iter().map(|name| Person::new(name, pages, random)).collect();
        let mut links = Vec::new();
        for (house, relation) in houses.iter().flat_map(|house| LINKS.map(|link| (house.as_str(), link))) {
            let person = random.usize(..people.len());
            let fact = Fact { relation, subject: house, value: people[person].name, is_registered: false };
            links.push((house, relation, person, publish(fact, pages)));
        }
        Self { people, links }
    }

    /// No two are alike.
    fn questions(&self, count: usize, long_form: bool, random: &mut fastrand::Rng) -> Vec<Question> {
        let mut asked = HashSet::new();
        let drawn = std::iter::repeat_with(|| {
            if long_form { self.long_question(random) } else { self.question(random) }
        });
        drawn.filter(|question| asked.insert(question.question.clone())).take(count).collect()
    }

    fn question(&self, random: &mut fastrand::Rng) -> Question {
        let (kind, mut order) = (random.f64(), Vec::from_iter(0..ATTRIBUTES.len()));
        random.shuffle(&mut order);
        let wanted = [order[0], order[1]];
        let (person, whom, mut gold_urls) = if kind < TWO_HOP_SHARE {
            let (house, link, person, url) = &self.links[random.usize(..self.links.len())];
            (&self.people[*person], format!("the {link} of {house}"), vec![url.clone()])
        } else {
            let is_disputed = |person: &Person| person.disputed.is_some_and(|at| wanted.contains(&at));
            let mut drawn = std::iter::repeat_with(|| &self.people[random.usize(..self.people.len())]);
            let person = drawn.find(|person| is_disputed(person) == (kind < TWO_HOP_SHARE + DISPUTED_SHARE));
            let person = person.expect("the draws never end");
            (person, person.name.to_owned(), Vec::new())
        };
        gold_urls.extend(wanted.map(|at| person.values[at].1.clone()));
        let [first, second] = wanted.map(|at| ATTRIBUTES[at].0);
        let answer = wanted.map(|at| person.values[at].0).join(", ");
        Question {
            question: format!("What are the {first} and {second} of {whom}?"),
            answers: vec![answer],
            gold_urls,
            ..Question::default()
        }
    }

    fn long_question(&self, random: &mut fastrand::Rng) -> Question {
        let stated =
            |relation, subject, value| Fact { relation, subject, value, is_registered: false }.to_string();
        let (person, whom, mut facts) = if random.f64() < TWO_HOP_SHARE {
            let (house, link, person, _) = &self.links[random.usize(..self.links.len())];
            let person = &self.people[*person];
            (person, format!("the {link} of {house}"), vec![stated(*link, *house, person.name)])
        } else {
            let person = &self.people[random.usize(..self.people.len())];
            (person, person.name.to_owned(), Vec::new())
        };
        facts.extend(
            ATTRIBUTES
                .iter()
                .zip(&person.values)
                .map(|(attribute, value)| stated(attribute.0, person.name, value.0)),
        );
        Question { question: format!("{WHO}{whom}?"), facts, ..Question::default() }
    }
}

impl<'a> Person<'a> {
    fn new(name: &'a str, pages: &mut Vec<Value>, random: &mut fastrand::Rng) -> Self {
        let (disputed, mut values) = (random.bool().then(|| random.usize(..ATTRIBUTES.len())), Vec::new());
        for (at, (relation, mut choices)) in ATTRIBUTES.into_iter().enumerate() {
            random.shuffle(&mut choices);
            let fact = |value, is_registered| Fact { relation, subject: name, value, is_registered };
            let mut settled = (choices[0], publish(fact(choices[0], false), pages));
            if disputed == Some(at) {
                publish(fact(choices[1], false), pages);
                let truth = choices[random.usize(..2)];
                settled = (truth, publish(fact(truth, true), pages));
            }
            values.push(settled);
        }
        Self { name, values, disputed }
    }
}
