//! Packs sentences into as few Reader calls as hold them.

use std::cmp::Reverse;

/// Consecutive sentences of one section, as indices into the list that was cut.
#[derive(Clone)]
pub(super) struct Piece {
    pub sentences: std::ops::Range<usize>,
    pub tokens: usize,
}

/// The tokens of a sentence, and of the heading of its section: a document, or a table in one.
pub(super) struct Size {
    pub section: usize,
    pub heading: usize,
    pub tokens: usize,
}

/// Makes one piece of each section, or several of one that is larger than `room`.
pub(super) fn cut(sizes: impl IntoIterator<Item = Size>, room: usize) -> Vec<Piece> {
    let mut pieces = Vec::<Piece>::new();
    let mut last_section = None;
    for (index, Size { section, heading, tokens }) in sizes.into_iter().enumerate() {
        match pieces.last_mut() {
            Some(piece) if last_section == Some(section) && piece.tokens + tokens <= room => {
                piece.sentences.end += 1;
                piece.tokens += tokens;
            }
            _ => pieces.push(Piece { sentences: index..index + 1, tokens: heading + tokens }),
        }
        last_section = Some(section);
    }
    pieces
}

/// Packs by first-fit decreasing. Each batch keeps its sentences in their original order, best results first.
pub(super) fn pack(mut pieces: Vec<Piece>, room: usize) -> Vec<Vec<usize>> {
    pieces.sort_by_key(|piece| Reverse(piece.tokens));
    let mut batches: Vec<(Vec<usize>, usize)> = Vec::new();
    for piece in pieces {
        match batches.iter_mut().find(|(_, tokens)| tokens + piece.tokens <= room) {
            Some((sentences, tokens)) => {
                sentences.extend(piece.sentences);
                *tokens += piece.tokens;
            }
            None => batches.push((piece.sentences.collect(), piece.tokens)),
        }
    }
    let mut batches: Vec<Vec<usize>> = batches.into_iter().map(|(sentences, _)| sentences).collect();
    batches.iter_mut().for_each(|sentences| sentences.sort_unstable());
    batches.sort();
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(sentences: &[(usize, usize)]) -> Vec<Vec<usize>> {
        pack(cut(sentences.iter().map(|&(section, tokens)| Size { section, heading: 1, tokens }), 10), 10)
    }

    #[test]
    fn the_largest_go_first_so_that_small_ones_fill_the_gaps() {
        // Taken in their own order, these would need three calls.
        assert_eq!(batches(&[(0, 2), (1, 3), (2, 6), (3, 5)]), [[0, 2], [1, 3]]);
    }

    #[test]
    fn a_document_too_large_for_one_call_is_split() {
        assert_eq!(batches(&[(0, 4), (0, 4), (0, 4), (1, 2)]), [[0, 1], [2, 3]]);
    }
}
