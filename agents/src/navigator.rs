//! The Navigator, which owns the evidence graph.
//!
//! 1. `restate` makes a follow-up question stand alone.
//! 2. `plan` writes one query for each Searcher.
//! 3. `observe` turns each Searcher's trace into evidence and claims.
//! 4. `label` checks the claims against the evidence, and settles disputes.
//! 5. `verify` looks for gaps, which become the next round's queries.
//! 6. `synthesise` writes the answer from the graph.
//!
//! One actor runs `research`, which takes these steps and alone changes the graph. Each decision that needs a model is a
//! task for another actor, so decisions run side by side and a failure costs only that decision.

mod label;
mod observe;
mod plan;
mod research;
mod restate;
pub(crate) mod synthesise;
mod verify;

pub(crate) use research::{research, roll_out};
