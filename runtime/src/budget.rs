//! What a run may spend, and how that is divided among its branches.
//!
//! Each branch of a run is allotted its share when it is dispatched and consults only that share,
//! so where a budget ends a run does not depend on which branch is faster.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Stop;

/// Money is counted in billionths, so that sums do not depend on their order.
pub const NANOS_PER_UNIT: f64 = 1e9;

/// An amount spent, or an amount allowed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub tokens: u64,
    pub nanos: u64,
    pub tool_calls: u64,
}

impl Cost {
    pub const UNLIMITED: Cost = Cost { tokens: u64::MAX, nanos: u64::MAX, tool_calls: u64::MAX };
    pub const TOOL_CALL: Cost = Cost { tokens: 0, nanos: 0, tool_calls: 1 };

    fn combine(self, other: Cost, operation: impl Fn(u64, u64) -> u64) -> Cost {
        Cost {
            tokens: operation(self.tokens, other.tokens),
            nanos: operation(self.nanos, other.nanos),
            tool_calls: operation(self.tool_calls, other.tool_calls),
        }
    }

    pub fn saturating_sub(self, other: Cost) -> Cost {
        self.combine(other, u64::saturating_sub)
    }

    /// Returns what is left after setting `reserve` aside. At least half is left, so that a small budget is still
    /// usable.
    pub fn reserving(self, reserve: Cost) -> Cost {
        self.combine(reserve, |allowed, reserve| allowed - reserve.min(allowed / 2))
    }

    /// Returns the first limit that `cost` would exceed.
    pub fn exceeded_limit(self, cost: Cost) -> Option<Stop> {
        if cost.tokens > self.tokens {
            Some(Stop::Tokens)
        } else if cost.nanos > self.nanos {
            Some(Stop::Money)
        } else if cost.tool_calls > self.tool_calls {
            Some(Stop::ToolCalls)
        } else {
            None
        }
    }

    /// Divides the budget equally among as many of `count` branches as can each get `minimum`. The others get none
    /// of the scarce resource, because a few branches that finish are better than many that cannot start.
    pub fn shares(self, count: usize, minimum: Cost) -> Vec<Cost> {
        let affordable = self.combine(minimum, |allowed, each| allowed.checked_div(each).unwrap_or(u64::MAX));
        let count = count as u64;
        let funded = affordable.tokens.min(affordable.nanos).min(affordable.tool_calls).min(count).max(1);
        let share = |index| {
            self.combine(affordable, |allowed, branches| {
                let recipients = if branches < count { funded } else { count };
                let share = allowed / recipients + u64::from(index < allowed % recipients);
                if index < recipients { share } else { 0 }
            })
        };
        (0..count).map(share).collect()
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Cost) {
        *self = self.combine(other, u64::saturating_add);
    }
}

/// The price of a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

impl Price {
    pub fn cost(self, prompt_tokens: u64, completion_tokens: u64) -> Cost {
        let money = (self.input * prompt_tokens as f64 + self.output * completion_tokens as f64) / 1e6;
        Cost {
            tokens: prompt_tokens.saturating_add(completion_tokens),
            nanos: (money * NANOS_PER_UNIT).round() as u64,
            tool_calls: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(tokens: u64) -> Cost {
        Cost { tokens, ..Cost::UNLIMITED }
    }

    #[test]
    fn a_scarce_budget_funds_the_first_branches_and_stops_the_rest() {
        let minimum = Cost { tokens: 400, nanos: 0, tool_calls: 1 };
        let shares = tokens(1000).shares(4, minimum);
        assert_eq!(shares.iter().map(|share| share.tokens).collect::<Vec<_>>(), [500, 500, 0, 0]);
        assert_eq!(shares[3].exceeded_limit(minimum), Some(Stop::Tokens));

        let shares = Cost { tool_calls: 3, ..Cost::UNLIMITED }.shares(4, minimum);
        assert_eq!(shares.iter().map(|share| share.tool_calls).collect::<Vec<_>>(), [1, 1, 1, 0]);
        assert_eq!(shares[3].exceeded_limit(minimum), Some(Stop::ToolCalls));
    }

    #[test]
    fn a_reserve_takes_at_most_half() {
        let reserve = Cost { tokens: 300, ..Cost::default() };
        assert_eq!(tokens(1000).reserving(reserve).tokens, 700);
        assert_eq!(tokens(400).reserving(reserve).tokens, 200);
    }

    #[test]
    fn prices_are_per_million_tokens() {
        let cost = Price { input: 3.0, output: 15.0 }.cost(1000, 100);
        assert_eq!((cost.tokens, cost.nanos), (1100, 4_500_000));
    }
}
