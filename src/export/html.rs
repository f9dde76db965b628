//! An outcome as one page. It has no script, and its template escapes every value.

use std::collections::HashMap;

use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::answer;
use super::parts::{claims_in_doubt_first, link, one_line, quotes, sources, title};
use crate::{Claim, Evidence, GraphArc, Outcome};

/// A drawing cannot run over a page break, so the graph is drawn in panels that each fit a page.
const MAX_CLAIMS: usize = 6;
const MAX_GROUNDS: usize = 10;

/// Some claims, and all that bears on them.
#[derive(Default)]
struct Panel<'a> {
    grounds: Vec<&'a str>,
    claims: Vec<&'a Claim>,
    /// Positions among the grounds and the claims, and the sign.
    arcs: Vec<(usize, usize, i8)>,
}

impl<'a> Panel<'a> {
    fn has_room_for(&self, arcs: &[&GraphArc]) -> bool {
        let new = arcs.iter().filter(|arc| !self.grounds.contains(&&*arc.from)).count();
        self.claims.len() < MAX_CLAIMS && self.grounds.len() + new <= MAX_GROUNDS
    }

    fn add(&mut self, claim: &'a Claim, arcs: &[&'a GraphArc]) {
        for arc in arcs {
            let ground = self.grounds.iter().position(|id| *id == arc.from).unwrap_or(self.grounds.len());
            self.grounds.extend((ground == self.grounds.len()).then_some(&*arc.from));
            self.arcs.push((ground, self.claims.len(), arc.sign));
        }
        self.claims.push(claim);
    }

    /// Each column's rows are of one height, so a node's place is a percentage.
    fn drawn(&self, names: &HashMap<&str, String>) -> Value {
        let height = |at: usize, count: usize| format!("{:.1}", (at as f64 + 0.5) * 100.0 / count as f64);
        let curve = |&(ground, claim, sign): &(usize, usize, i8)| {
            let (from, to) = (height(ground, self.grounds.len()), height(claim, self.claims.len()));
            json!({"path": format!("M0 {from}C50 {from} 50 {to} 100 {to}"), "is_against": sign < 0})
        };
        let claim = |(at, claim): (usize, &&Claim)| {
            let side = |sign| {
                let arcs = self.arcs.iter().filter(move |arc| (arc.1, arc.2) == (at, sign));
                Vec::from_iter(arcs.map(|arc| self.grounds[arc.0]))
            };
            json!({"id": claim.id, "text": names[&*claim.id], "status": claim.status, "pro": side(1), "contra": side(-1)})
        };
        json!({
            "grounds": Vec::from_iter(self.grounds.iter().map(|id| json!({"id": id, "name": names.get(id)}))),
            "claims": Vec::from_iter(self.claims.iter().enumerate().map(claim)),
            "curves": Vec::from_iter(self.arcs.iter().map(curve)),
        })
    }
}

fn panels(outcome: &Outcome) -> Vec<Panel<'_>> {
    let mut arcs_into: HashMap<&str, Vec<&GraphArc>> = HashMap::new();
    for arc in &outcome.graph.arcs {
        arcs_into.entry(&arc.to).or_default().push(arc);
    }
    let mut panels: Vec<Panel> = Vec::new();
    for claim in claims_in_doubt_first(outcome) {
        let arcs = arcs_into.remove(&*claim.id).unwrap_or_default();
        match panels.last_mut().filter(|panel| panel.has_room_for(&arcs)) {
            Some(panel) => panel.add(claim, &arcs),
            None => panels.push_mut(Panel::default()).add(claim, &arcs),
        }
    }
    panels
}

pub(super) fn page(outcome: &Outcome) -> Result<String, minijinja::Error> {
    let Outcome { graph, .. } = outcome;
    let titles = graph.evidence.iter().map(|source| (&*source.id, title(source)));
    let names = titles.chain(graph.claims.iter().map(|claim| (&*claim.id, one_line(&claim.text)))).collect();
    let shown = |sources: Vec<&Evidence>| {
        Vec::from_iter(sources.into_iter().map(|source| {
            let (link, quotes) = (link(source).map(String::from), Vec::from_iter(quotes(source)));
            json!({"id": source.id, "title": title(source), "url": one_line(&source.url), "link": link, "quotes": quotes})
        }))
    };
    let (cited, others) = sources(outcome);
    let context = json!({
        "run_id": outcome.run_id,
        "status": outcome.status,
        "question": one_line(&outcome.question),
        "short": one_line(&outcome.answer.short),
        "blocks": answer::blocks(&outcome.answer),
        "warnings": Vec::from_iter(outcome.warnings.iter().map(|warning| one_line(warning))),
        "cited": shown(cited),
        "others": shown(others),
        "panels": Vec::from_iter(panels(outcome).iter().map(|panel| panel.drawn(&names))),
    });
    let mut environment = Environment::new();
    environment.add_template("page.html", include_str!("page.html"))?;
    Ok(environment.get_template("page.html")?.render(Serde(&context))? + "\n")
}
