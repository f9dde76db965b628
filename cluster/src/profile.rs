//! What a worker and a coordinator must agree on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::protocol::VERSION;

const PROTOCOL: &str = "protocol version";

/// Facts by name, in words. Each profile has a queue of its own, so no worker is handed a task that it does not fit.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile(BTreeMap<String, String>);

impl Default for Profile {
    fn default() -> Self {
        // Another release may word its requests differently, and its steps would then not replay.
        Self(BTreeMap::new()).with(PROTOCOL, format!("{VERSION} (release {})", env!("CARGO_PKG_VERSION")))
    }
}

impl Profile {
    pub fn with(mut self, name: impl Into<String>, fact: impl Into<String>) -> Self {
        self.0.insert(name.into(), fact.into());
        self
    }

    pub(crate) fn digest(&self) -> String {
        blake3::hash(serde_json::json!(self).to_string().as_bytes()).to_hex()[..24].to_owned()
    }

    /// Why a worker with this profile is refused, if it is.
    pub(crate) fn objection(&self, wanted: &Self) -> Option<String> {
        let differs = |name: &&str| self.0.get(*name) != wanted.0.get(*name);
        let mut names = BTreeSet::from_iter(self.0.keys().chain(wanted.0.keys()).map(String::as_str));
        if differs(&PROTOCOL) {
            // Its other facts may mean something else.
            names = [PROTOCOL].into();
        }
        let difference = |name: &str| {
            let [own, other] =
                [self, wanted].map(|profile| profile.0.get(name).map_or("none", String::as_str));
            format!("its {name} is {own}, and the coordinator's is {other}")
        };
        let differences = Vec::from_iter(names.into_iter().filter(differs).map(difference));
        (!differences.is_empty()).then(|| differences.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_is_named_unless_the_protocol_differs() {
        let wanted = Profile::default().with("corpus", "a").with("model", "m");
        assert_eq!(wanted.objection(&wanted.clone()), None);
        let other = Profile::default().with("model", "n");
        assert_eq!(
            other.objection(&wanted).unwrap(),
            "its corpus is none, and the coordinator's is a; its model is n, and the coordinator's is m"
        );
        let newer = other.with(PROTOCOL, "99").objection(&wanted).unwrap();
        assert!(newer.starts_with("its protocol version is 99") && !newer.contains("model"), "{newer}");
    }
}
