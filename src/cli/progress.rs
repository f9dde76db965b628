//! Live progress on standard error: a line for each thing done, and on a terminal a status line too.

use std::io::Write;
use std::time::Duration;

use corrobora::{ClaimStatus, Event, GapKind, Query};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::render::{counted, inert};

/// A larger swarm gets counts, since a line for each step would scroll past unread.
const MOST_LISTED: usize = 8;
/// Smaller downloads and indexes are over before a bar could be read.
const LEAST_BYTES_SHOWN: u64 = 1 << 20;
const LONGEST_SILENT_WAIT_SECONDS: f64 = 2.0;

pub struct Progress {
    is_quiet: bool,
    status: ProgressBar,
    /// What is being transferred or counted, and the last part of it that was reported.
    transfer: Option<(String, u64)>,
    /// Held back until the plan is made, so that a server that is set up wrongly gets one line.
    heading: Option<String>,
    searchers: usize,
    returned: usize,
    claims: usize,
    troubles: usize,
    has_heard_a_model: bool,
    is_paused: bool,
}

impl Progress {
    pub fn new(is_quiet: bool) -> Self {
        let status = if is_quiet { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        if !status.is_hidden() {
            status.enable_steady_tick(Duration::from_millis(120));
        }
        Self {
            is_quiet,
            status,
            transfer: None,
            heading: None,
            searchers: 0,
            returned: 0,
            claims: 0,
            troubles: 0,
            has_heard_a_model: false,
            is_paused: false,
        }
    }

    pub fn line(&self, text: &str) {
        if !self.is_quiet {
            self.status.suspend(|| drop(writeln!(std::io::stderr(), "{}", inert(text))));
        }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Indexing { done, total, .. } => self.transfer("Indexing the corpus", *done, *total),
            Event::Downloading { file, done, total, .. } => {
                self.transfer(&format!("Downloading {file}"), *done, *total)
            }
            Event::Warning { message, .. } => self.line(&format!("Warning: {message}")),
            Event::Loading { model, .. } => self.stage(&format!("Loading {model}")),
            Event::Started { run_id, .. } => {
                self.heading = Some(format!("Run {run_id}"));
                self.set_status("Planning");
            }
            Event::Dispatched { round, queries, .. } => self.dispatched(*round, queries),
            Event::Searching { searcher, query, source, .. } => {
                let source = source.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
                self.searcher(*searcher, &format!("searches{source}: {query}"))
            }
            Event::Visiting { searcher, url, .. } => self.searcher(*searcher, &format!("reads {url}")),
            Event::Quoted { searcher, quotes, .. } => {
                self.searcher(*searcher, &format!("has {}", counted(*quotes, "new quote")))
            }
            Event::Returned { searcher, answer, .. } => {
                self.returned += 1;
                let deed =
                    answer.as_ref().map_or("found no answer".into(), |answer| format!("answers: {answer}"));
                self.searcher(*searcher, &deed);
            }
            Event::Labelling { claims, .. } if *claims > 0 => {
                self.claims = *claims;
                self.stage(&format!("Weighing {}", counted(*claims, "claim")));
            }
            Event::Labelled { claim, .. }
                if self.claims <= MOST_LISTED || claim.status == ClaimStatus::Contradicted =>
            {
                self.line(&format!("  {} is {}: {}", claim.id, claim.status, claim.text));
            }
            Event::Verifying { .. } => self.stage("Looking for gaps"),
            Event::Synthesising { .. } => self.stage("Writing the answer"),
            Event::Checking { sentences, .. } => {
                self.stage(&format!("Checking {}", counted(*sentences, "sentence")))
            }
            Event::Estimated { out, estimate, .. } => {
                self.line(&super::experiment::estimate(estimate));
                self.line(&format!("Results go to {}", out.display()));
            }
            Event::Compared { done, total, failed, tokens, cost, seconds_left, .. } => {
                let news = [
                    (*failed > 0).then(|| format!(", {failed} failed")),
                    Some(format!(", {} tokens", HumanCount(*tokens))),
                    (*cost > 0.0).then(|| format!(", cost {cost:.2}")),
                    seconds_left
                        .map(|left| format!(", {} left", HumanDuration(Duration::from_secs(left as u64)))),
                ];
                self.bar("Runs", *done, *total, &news.into_iter().flatten().collect::<String>(), "");
            }
            Event::Retrying { reason, seconds, .. } => {
                self.trouble(&format!("Trying again in {seconds:.1} s: {reason}"), *seconds)
            }
            Event::Restarting { actor, reason, seconds, .. } => {
                self.trouble(&format!("Restarting {actor}: {reason}"), *seconds)
            }
            Event::Teaching { done, total, .. } => {
                self.count("The teacher is researching", *done, *total, "")
            }
            Event::Taught { runs, kept, lessons, .. } => self.line(&format!(
                "Kept {kept} of {}, with {}",
                counted(*runs, "run"),
                counted(*lessons, "lesson")
            )),
            Event::Evaluating { done, total, .. } if !self.status.is_hidden() => {
                self.count("Evaluating", *done, *total, "")
            }
            Event::Trained { stage, step, steps, loss, reward, eval_score, .. } => {
                let reward = reward.map(|reward| format!(", reward {reward:.3}")).unwrap_or_default();
                self.count(stage, *step, *steps, &format!(", loss {loss:.4}{reward}"));
                eval_score.iter().for_each(|score| {
                    self.line(&format!("{stage}: held-out score {score:.3} at step {step}"))
                });
            }
            Event::Ready { worker, slots, .. } => {
                self.line(&format!("Worker {worker} is ready, with {}", counted(*slots, "slot")));
                self.set_status("Waiting for tasks");
            }
            Event::Worked { run_id, place, .. } => {
                self.line(format!("Finished run {run_id} {place}").trim_end())
            }
            Event::Paused { reason, .. } => {
                if !std::mem::replace(&mut self.is_paused, true) {
                    self.line(&format!("Paused: {reason}"));
                }
                self.set_status(&format!("Paused: {reason}"));
            }
            Event::Unpaused { .. } => {
                self.is_paused = false;
                self.stage("The pause is over");
            }
            _ => {}
        }
        self.has_heard_a_model |= matches!(event, Event::Quoted { .. });
    }

    fn stage(&mut self, text: &str) {
        self.line(text);
        self.set_status(text);
    }

    fn set_status(&self, text: &str) {
        self.status.set_style(style("{spinner} {elapsed} {wide_msg}"));
        self.status.set_message(inert(text));
    }

    fn dispatched(&mut self, round: usize, queries: &[Query]) {
        (self.searchers, self.returned) = (queries.len(), 0);
        if let Some(heading) = self.heading.take() {
            self.line(&heading);
        }
        self.stage(&format!("Round {round}: {}", counted(queries.len(), "Searcher")));
        for (query, gap) in queries.iter().filter_map(|query| Some((&query.text, query.gap.as_ref()?))) {
            let claim = gap.claim.as_deref().unwrap_or("a claim");
            let what = match gap.kind {
                GapKind::Unverified => format!("{claim} is unverified"),
                GapKind::Contradicted => format!("{claim} is contradicted"),
                _ => "a fact is missing".into(),
            };
            self.line(&format!("  Gap, {what}: {query}"));
        }
    }

    fn searcher(&self, number: usize, deed: &str) {
        if self.searchers <= MOST_LISTED {
            self.line(&format!("  Searcher {number} {deed}"));
        }
        self.set_status(&format!("{} of {} back; Searcher {number} {deed}", self.returned, self.searchers));
    }

    /// A server that is set up wrongly gets one error at the end, and not one for each try.
    fn trouble(&mut self, text: &str, seconds: f64) {
        let is_news = self.has_heard_a_model || seconds > LONGEST_SILENT_WAIT_SECONDS;
        self.troubles += usize::from(is_news);
        if is_news && (self.troubles <= MOST_LISTED || self.troubles.is_power_of_two()) {
            self.line(&format!("  {text}"));
        }
        self.set_status(text);
    }

    fn count(&mut self, what: &str, done: u64, total: u64, news: &str) {
        self.bar(what, done, total, news, ", {eta} left");
    }

    /// A bar on a terminal, and elsewhere a line for each twentieth of the way. `tail` ends the bar's template.
    fn bar(&mut self, what: &str, done: u64, total: u64, news: &str, tail: &str) {
        let reached =
            Some((what.to_owned(), if self.status.is_hidden() { done * 20 / total.max(1) } else { 0 }));
        let is_new = std::mem::replace(&mut self.transfer, reached.clone()) != reached;
        if is_new && self.status.is_hidden() {
            self.line(&format!("{what}: {done} of {total}{news}"));
        }
        self.status.set_style(style(&["{prefix} {wide_bar} {pos} of {len}{msg}", tail].concat()));
        self.status.set_prefix(inert(what));
        self.status.set_message(news.to_owned());
        self.status.set_length(total);
        self.status.set_position(done);
        if is_new {
            self.status.reset_eta();
        }
    }

    fn transfer(&mut self, what: &str, done: u64, total: u64) {
        if total < LEAST_BYTES_SHOWN {
            return;
        }
        if self.status.is_hidden() {
            let reached =
                Some((what.to_owned(), done * if total > 100 * LEAST_BYTES_SHOWN { 10 } else { 1 } / total));
            if std::mem::replace(&mut self.transfer, reached.clone()) != reached {
                self.line(&format!("{what}: {} of {}", HumanBytes(done), HumanBytes(total)));
            }
        } else {
            self.status.set_style(style("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left"));
            self.status.set_message(inert(what));
            self.status.set_length(total);
            self.status.set_position(done);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.status.finish_and_clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}
