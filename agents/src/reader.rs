//! The Reader, which chooses sentences by number. A quote is therefore always cut from its source, and never generated.
//!
//! 1. `sentence_set` splits the results of a tool call into sentences.
//! 2. `packing` packs the sentences into as few calls as hold them.
//! 3. `reading` makes the calls in parallel. Under the large profile, the numbers in the replies are the quotes.
//!
//! The small profile goes on to repair them:
//!
//! 4. The chosen sentences are read again while they are too many.
//! 5. `selection` corrects the numbers in each reply by the facts that it states.
//! 6. `rivals` adds the sentences that give another date or figure for what was chosen.

mod packing;
mod reading;
mod rivals;
mod selection;
mod sentence_set;

pub(crate) use reading::Reading;
pub(crate) use sentence_set::SentenceSet;
