//! The budget, spending and diagnostics of one branch of a run.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use serde::{Deserialize, Serialize};

use crate::budget::Cost;
use crate::lock;
use crate::model::Role;

/// The fields are sets, so that the result does not depend on which branch reported first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnostics {
    pub warnings: BTreeSet<String>,
    /// The limits that left work undone. Stops and failures make the result partial.
    pub stops: BTreeSet<String>,
    pub failures: BTreeSet<String>,
    /// The failures that ended a role's whole task, each with its role.
    pub failed_roles: BTreeSet<(Role, String)>,
    /// Why a model or a source did not answer, whether or not the run continued without it.
    pub outages: BTreeSet<String>,
}

pub(super) struct BudgetAccount {
    allowance: Cost,
    spent: Mutex<Cost>,
    diagnostics: Mutex<Diagnostics>,
    parent: Option<Arc<BudgetAccount>>,
}

impl BudgetAccount {
    pub(super) fn new(allowance: Cost, parent: Option<Arc<BudgetAccount>>) -> Arc<Self> {
        Arc::new(Self { allowance, spent: Mutex::default(), diagnostics: Mutex::default(), parent })
    }

    /// Locks the diagnostics, which the root account holds for all of its descendants.
    pub(super) fn diagnostics(&self) -> MutexGuard<'_, Diagnostics> {
        self.parent.as_deref().map_or_else(|| lock(&self.diagnostics), Self::diagnostics)
    }

    pub(super) fn spent(&self) -> Cost {
        *lock(&self.spent)
    }

    pub(super) fn remaining(&self) -> Cost {
        self.allowance.saturating_sub(self.spent())
    }

    pub(super) fn charge(&self, cost: Cost) {
        *lock(&self.spent) += cost;
        if let Some(parent) = &self.parent {
            parent.charge(cost);
        }
    }
}
