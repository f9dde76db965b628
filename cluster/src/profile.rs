//! What a worker and a coordinator must agree on.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::protocol::{VERSION, encode};

const PROTOCOL: &str = "protocol version";

/// Named facts about a set-up, in words. Each profile has its own queue, so a worker only gets tasks that match it.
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
        blake3::hash(&encode(self)).to_hex()[..24].to_owned()
    }

    /// Says how this worker's profile differs from the coordinator's, if it does.
    pub(crate) fn mismatch(&self, coordinator: &Self) -> Option<String> {
        let describe = |name: &str| {
            let [own, wanted] = [self, coordinator].map(|profile| profile.0.get(name).map(String::as_str));
            let [own_text, wanted_text] = [own, wanted].map(|fact| fact.unwrap_or("none"));
            (own != wanted)
                .then(|| format!("its {name} is {own_text}, and the coordinator's is {wanted_text}"))
        };
        let names = BTreeSet::from_iter(self.0.keys().chain(coordinator.0.keys()).map(String::as_str));
        let differences = Vec::from_iter(names.into_iter().filter_map(describe));
        // Under another protocol the other facts may mean something else.
        describe(PROTOCOL).or_else(|| (!differences.is_empty()).then(|| differences.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_difference_is_named_unless_the_protocol_differs() {
        let wanted = Profile::default().with("corpus", "a").with("model", "m");
        assert_eq!(wanted.mismatch(&wanted.clone()), None);
        let other = Profile::default().with("model", "n");
        assert_eq!(
            other.mismatch(&wanted).unwrap(),
            "its corpus is none, and the coordinator's is a; its model is n, and the coordinator's is m"
        );
        let newer = other.with(PROTOCOL, "99").mismatch(&wanted).unwrap();
        assert!(newer.starts_with("its protocol version is 99") && !newer.contains("model"), "{newer}");
    }
}
