//! Shows progress on standard error. Each step gets a line, and a terminal also gets a status line.

use std::io::Write;
use std::time::Duration;

use corrobora::{ClaimStatus, Event, GapKind, Query};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressStyle};

use super::flags::name_flags;
use super::render::{pluralize, sanitize};

/// A larger swarm is shown as counts, since a line for each step would scroll past unread.
const MAX_LISTED: usize = 8;
/// Smaller downloads and corpora are finished before a bar could be read.
const MIN_BYTES_SHOWN: u64 = 1 << 20;
const MAX_SILENT_RETRY_SECONDS: f64 = 2.0;

pub struct Progress {
    is_quiet: bool,
    status: ProgressBar,
    /// The label of the current bar, and the last milestone of it that was reported.
    milestone: Option<(String, u64)>,
    /// The run's heading is held back until the plan is made, so that a misconfigured server prints only its error.
    heading: Option<String>,
    searchers: usize,
    returned: usize,
    claims: usize,
    retries: usize,
    has_model_replied: bool,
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
            milestone: None,
            heading: None,
            searchers: 0,
            returned: 0,
            claims: 0,
            retries: 0,
            has_model_replied: false,
            is_paused: false,
        }
    }

    pub fn warn(&self, message: &str) {
        self.line(&format!("Warning: {}", name_flags(message)));
    }

    pub fn line(&self, text: &str) {
        if !self.is_quiet {
            self.status.suspend(|| drop(writeln!(std::io::stderr(), "{}", sanitize(text))));
        }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Indexing { done, total, .. } => self.show_transfer("Indexing the corpus", *done, *total),
            Event::Downloading { file, done, total, .. } => {
                self.show_transfer(&format!("Downloading {file}"), *done, *total)
            }
            Event::Warning { message, .. } => self.warn(message),
            Event::Loading { model, .. } => self.show_stage(&format!("Loading {model}")),
            Event::Started { run_id, .. } => {
                self.heading = Some(format!("Run {run_id}"));
                self.set_status("Planning");
            }
            Event::Dispatched { round, queries, .. } => self.show_round(*round, queries),
            Event::Searching { searcher, query, source, .. } => {
                let source = source.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
                self.show_searcher(*searcher, &format!("searches{source}: {query}"))
            }
            Event::Visiting { searcher, url, .. } => self.show_searcher(*searcher, &format!("reads {url}")),
            Event::Quoted { searcher, quotes, .. } => {
                self.show_searcher(*searcher, &format!("has {}", pluralize(*quotes, "new quote")))
            }
            Event::Returned { searcher, answer, .. } => {
                self.returned += 1;
                let action =
                    answer.as_ref().map_or("found no answer".into(), |answer| format!("answers: {answer}"));
                self.show_searcher(*searcher, &action);
            }
            Event::Labelling { claims, .. } if *claims > 0 => {
                self.claims = *claims;
                self.show_stage(&format!("Weighing {}", pluralize(*claims, "claim")));
            }
            Event::Labelled { claim, .. }
                if self.claims <= MAX_LISTED || claim.status == ClaimStatus::Contradicted =>
            {
                self.line(&format!("  {} is {}: {}", claim.id, claim.status, claim.text));
            }
            Event::Verifying { .. } => self.show_stage("Looking for gaps"),
            Event::Synthesising { .. } => self.show_stage("Writing the answer"),
            Event::Checking { sentences, .. } => {
                self.show_stage(&format!("Checking {}", pluralize(*sentences, "sentence")))
            }
            Event::Estimated { out, estimate, .. } => {
                self.line(&super::experiment::estimate(estimate));
                self.line(&format!("Results go to {}", out.display()));
            }
            Event::Compared { done, total, failed, tokens, cost, seconds_left, .. } => {
                let mut details = if *failed > 0 { format!(", {failed} failed") } else { String::new() };
                details += &format!(", {} tokens", HumanCount(*tokens));
                if *cost > 0.0 {
                    details += &format!(", cost {cost:.2}");
                }
                if let Some(seconds) = seconds_left {
                    details += &format!(", {} left", HumanDuration(Duration::from_secs(*seconds as u64)));
                }
                self.show_bar("Runs", *done, *total, &details, "");
            }
            Event::Retrying { reason, seconds, .. } => {
                self.show_retry(&format!("Trying again in {seconds:.1} s: {reason}"), *seconds)
            }
            Event::Restarting { actor, reason, seconds, .. } => {
                self.show_retry(&format!("Restarting {actor}: {reason}"), *seconds)
            }
            Event::Teaching { done, total, .. } => {
                self.show_bar_with_eta("The teacher is researching", *done, *total, "")
            }
            Event::Taught { runs, kept, lessons, .. } => self.line(&format!(
                "Kept {kept} of {}, with {}",
                pluralize(*runs, "run"),
                pluralize(*lessons, "lesson")
            )),
            Event::Evaluating { done, total, .. } if !self.status.is_hidden() => {
                self.show_bar_with_eta("Evaluating", *done, *total, "")
            }
            Event::Trained { stage, step, steps, loss, reward, eval_score, .. } => {
                let reward = reward.map(|reward| format!(", reward {reward:.3}")).unwrap_or_default();
                self.show_bar_with_eta(stage, *step, *steps, &format!(", loss {loss:.4}{reward}"));
                if let Some(score) = eval_score {
                    self.line(&format!("{stage}: held-out score {score:.3} at step {step}"));
                }
            }
            Event::Ready { worker, slots, .. } => {
                self.line(&format!("Worker {worker} is ready, with {}", pluralize(*slots, "slot")));
                self.set_status("Waiting for tasks");
            }
            Event::Worked { run_id, place, .. } => {
                self.line(format!("Finished run {run_id} {place}").trim_end())
            }
            Event::Paused { reason, .. } => {
                let text = format!("Paused: {}", name_flags(reason));
                if !self.is_paused {
                    self.line(&text);
                }
                self.is_paused = true;
                self.set_status(&text);
            }
            Event::Unpaused { .. } => {
                self.is_paused = false;
                self.show_stage("The pause is over");
            }
            _ => {}
        }
        self.has_model_replied |= matches!(event, Event::Quoted { .. });
    }

    fn show_stage(&mut self, text: &str) {
        self.line(text);
        self.set_status(text);
    }

    fn set_status(&self, text: &str) {
        self.status.set_style(style("{spinner} {elapsed} {wide_msg}"));
        self.status.set_message(sanitize(text));
    }

    fn show_round(&mut self, round: usize, queries: &[Query]) {
        self.searchers = queries.len();
        self.returned = 0;
        if let Some(heading) = self.heading.take() {
            self.line(&heading);
        }
        self.show_stage(&format!("Round {round}: {}", pluralize(queries.len(), "Searcher")));
        for query in queries {
            let Some(gap) = &query.gap else { continue };
            let claim = gap.claim.as_deref().unwrap_or("a claim");
            let label = match gap.kind {
                GapKind::Unverified => format!("{claim} is unverified"),
                GapKind::Contradicted => format!("{claim} is contradicted"),
                _ => "a fact is missing".into(),
            };
            self.line(&format!("  Gap, {label}: {}", query.text));
        }
    }

    fn show_searcher(&self, number: usize, action: &str) {
        if self.searchers <= MAX_LISTED {
            self.line(&format!("  Searcher {number} {action}"));
        }
        self.set_status(&format!("{} of {} back; Searcher {number} {action}", self.returned, self.searchers));
    }

    /// Quick retries print no line until a model has replied, so that a misconfigured server prints only its error.
    fn show_retry(&mut self, text: &str, seconds: f64) {
        let text = name_flags(text);
        let is_notable = self.has_model_replied || seconds > MAX_SILENT_RETRY_SECONDS;
        self.retries += usize::from(is_notable);
        if is_notable && (self.retries <= MAX_LISTED || self.retries.is_power_of_two()) {
            self.line(&format!("  {text}"));
        }
        self.set_status(&text);
    }

    fn show_bar_with_eta(&mut self, label: &str, done: u64, total: u64, details: &str) {
        self.show_bar(label, done, total, details, ", {eta} left");
    }

    /// Shows a bar on a terminal. Elsewhere it prints a line at every 5%.
    fn show_bar(&mut self, label: &str, done: u64, total: u64, details: &str, template_suffix: &str) {
        let is_new = self.advance(label, if self.status.is_hidden() { done * 20 / total.max(1) } else { 0 });
        if is_new && self.status.is_hidden() {
            self.line(&format!("{label}: {done} of {total}{details}"));
        }
        self.status.set_style(style(&["{prefix} {wide_bar} {pos} of {len}{msg}", template_suffix].concat()));
        self.status.set_prefix(sanitize(label));
        self.status.set_message(details.to_owned());
        self.status.set_length(total);
        self.status.set_position(done);
        if is_new {
            self.status.reset_eta();
        }
    }

    /// Records a bar's milestone, and returns whether it differs from the last one.
    fn advance(&mut self, label: &str, milestone: u64) -> bool {
        let reached = (label.to_owned(), milestone);
        self.milestone.replace(reached.clone()) != Some(reached)
    }

    fn show_transfer(&mut self, label: &str, done: u64, total: u64) {
        if total < MIN_BYTES_SHOWN {
            return;
        }
        if self.status.is_hidden() {
            let milestones = if total > 100 * MIN_BYTES_SHOWN { 10 } else { 1 };
            if self.advance(label, done * milestones / total) {
                self.line(&format!("{label}: {} of {}", HumanBytes(done), HumanBytes(total)));
            }
        } else {
            self.status.set_style(style("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left"));
            self.status.set_message(sanitize(label));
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
