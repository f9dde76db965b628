//! Adds to the main text what belongs with it, but is too short or too far away to be selected as prose.

use std::collections::{HashMap, HashSet};

use super::blocks::Block;
use super::notes;

/// `is_content` says for each block whether it lies outside the page's menus, comments and other clutter.
pub(super) fn complete(blocks: &[Block], is_content: &[bool], kept: &mut [bool]) {
    add_rows(blocks, is_content, kept);
    add_entries(blocks, is_content, kept);
    add_notes(blocks, kept);
}

/// A table is kept whole if it has a header or half of it was selected, since a missing row goes unnoticed.
fn add_rows(blocks: &[Block], is_content: &[bool], kept: &mut [bool]) {
    let mut tables = HashMap::<usize, Vec<usize>>::new();
    for (at, block) in blocks.iter().enumerate().filter(|(at, _)| is_content[*at]) {
        if let Some(row) = block.row {
            tables.entry(row.table).or_default().push(at);
        }
    }
    let was_kept = kept.to_vec();
    for rows in tables.values() {
        let count = rows.iter().filter(|&&at| was_kept[at]).count();
        let has_header = blocks[rows[0]].row.is_some_and(|row| row.is_marked);
        let follows_text = rows[0].checked_sub(1).is_some_and(|before| was_kept[before]);
        if count * 2 >= rows.len() || has_header && (count > 0 || follows_text) {
            rows.iter().for_each(|&at| kept[at] = true);
        }
    }
}

/// Adds each run of equations, numbered items and filled fields that touches the main text, with a heading above it.
fn add_entries(blocks: &[Block], is_content: &[bool], kept: &mut [bool]) {
    let is_entry = |at: usize| {
        blocks
            .get(at)
            .is_some_and(|block| block.is_entry && is_content[at] && block.linked * 2 < block.text.len())
    };
    let belongs = |at: usize| is_entry(at) || blocks[at].is_heading() && is_content[at] && is_entry(at + 1);
    for at in 1..blocks.len() {
        kept[at] |= kept[at - 1] && belongs(at);
    }
    for at in (1..blocks.len()).rev() {
        kept[at - 1] |= kept[at] && is_entry(at - 1);
    }
}

fn add_notes(blocks: &[Block], kept: &mut [bool]) {
    let kept_blocks = blocks.iter().zip(&*kept).filter(|(_, is_kept)| **is_kept);
    let cited: HashSet<&str> = kept_blocks.flat_map(|(block, _)| notes::labels(&block.text)).collect();
    for (block, is_kept) in blocks.iter().zip(kept) {
        let label = notes::labels(&block.text).next().filter(|_| block.text.starts_with(notes::OPENING));
        *is_kept |= label.is_some_and(|label| cited.contains(label));
    }
}
