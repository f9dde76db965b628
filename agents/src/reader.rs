//! Readers choose sentences by number, so a quote is always cut from its source and never written.

mod packing;
mod reading;
mod rivals;
mod selection;
mod sentence_set;

pub(crate) use reading::Reading;
pub(crate) use sentence_set::SentenceSet;
