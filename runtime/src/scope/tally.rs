//! What one branch of a run may spend, has spent and has to report.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use crate::budget::Cost;
use crate::lock;
use crate::model::Role;

/// Sets, so that the result does not depend on which branch spoke first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnostics {
    pub warnings: BTreeSet<String>,
    /// Limits that left work undone. These and failures make the result partial.
    pub stops: BTreeSet<String>,
    pub failures: BTreeSet<String>,
    /// Those of the failures that ended a role's whole job, with that role.
    pub failed_roles: BTreeSet<(Role, String)>,
    /// Why a model or a source did not answer, whether or not the run got by without it.
    pub outages: BTreeSet<String>,
}

pub(super) struct Tally {
    allowance: Cost,
    spent: Mutex<Cost>,
    /// Used on the root only.
    pub(super) notes: Mutex<Diagnostics>,
    parent: Option<Arc<Tally>>,
}

impl Tally {
    pub(super) fn new(allowance: Cost, parent: Option<Arc<Tally>>) -> Arc<Self> {
        Arc::new(Self { allowance, spent: Mutex::default(), notes: Mutex::default(), parent })
    }

    pub(super) fn root(&self) -> &Tally {
        self.parent.as_deref().map_or(self, Tally::root)
    }

    pub(super) fn spent(&self) -> Cost {
        *lock(&self.spent)
    }

    pub(super) fn remaining(&self) -> Cost {
        self.allowance.less(self.spent())
    }

    pub(super) fn charge(&self, cost: Cost) {
        *lock(&self.spent) += cost;
        if let Some(parent) = &self.parent {
            parent.charge(cost);
        }
    }
}
