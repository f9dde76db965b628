//! Weight matrices in tiles, and their matrix products in the forward and the backward pass.

use rayon::prelude::*;

use super::{Lanes, SIDE, Sums, bf16, rows, system};
use crate::LoadError;

/// How many rows are multiplied with a tile together. With their sums and the tile they fit the L1 cache.
const GROUP: usize = 48;
/// With this many groups for each thread, the threads divide the rows, which then stay in their own caches
/// from one operation to the next. With fewer they divide the weights, which are then read only once.
const BAND_GROUPS: usize = 4;
/// How many tiles ahead to prefetch. With few rows, memory bandwidth sets the pace.
const TILES_AHEAD: usize = 2;

/// A number format for a `[SIDE, SIDE]` tile of weights.
pub(crate) trait TileFormat: Clone + Send + Sync + 'static {
    /// The part of one input row that one tile multiplies.
    type Row: Send + Sync;
    const ZERO: Self;

    /// Converts `[rows, width]` inputs to `[tiles, rows]`.
    fn pack(values: &[f32], width: usize) -> Vec<Self::Row>;
    /// Adds the rows' products with this tile to `sums`, and prefetches `next` meanwhile.
    fn multiply(&self, next: &Self, rows: &[Self::Row], sums: &mut [Lanes]);
    /// Stores one output's weights across the tiles, and returns their scale.
    fn set_output(tiles: &mut [Self], output: usize, weights: &[f32]) -> f32;
    /// Returns one output's weights as they are stored.
    fn output(&self, output: usize) -> Lanes;
    /// Returns the stored values, transposed.
    fn transposed(&self) -> bf16::Tile;
    /// Undoes any transform that was applied before storing. The scale is left to the caller.
    fn untransform(rows: &mut [Lanes]);
}

pub(crate) trait PackedMatrix: Send + Sync {
    /// Returns `[outputs, inputs]`.
    fn shape(&self) -> [usize; 2];
    fn row(&self, output: usize) -> Vec<f32>;
    /// Maps `[rows, inputs]` to `[rows, outputs]`.
    fn forward(&self, input: &[f32]) -> Vec<f32>;
    /// Maps `[rows, outputs]` to `[rows, inputs]`. Tiles are transposed as they are used, so no copy is held.
    fn backward(&self, gradient: &[f32]) -> Vec<f32>;
}

pub(crate) struct TiledMatrix<T> {
    /// The tiles are `[panels of outputs, tiles of inputs]`.
    tiles: Vec<T>,
    scales: Vec<Lanes>,
    outputs: usize,
    inputs: usize,
}

impl<T: TileFormat> TiledMatrix<T> {
    /// `read` returns the weights of a range of outputs.
    pub fn new(
        [outputs, inputs]: [usize; 2],
        read: impl Fn(std::ops::Range<usize>) -> Result<Vec<f32>, LoadError> + Sync,
    ) -> Result<Self, LoadError> {
        let (panels, depth) = (outputs.div_ceil(SIDE), inputs.div_ceil(SIDE));
        let mut tiles = system::with_huge_pages(panels * depth);
        tiles.par_extend(rayon::iter::repeat_n(T::ZERO, panels * depth));
        let fill = |(panel, tiles): (usize, &mut [T])| {
            let (weights, mut scales) = (read(panel * SIDE..outputs.min((panel + 1) * SIDE))?, [0.0; SIDE]);
            for (output, weights) in weights.chunks(inputs).enumerate() {
                scales[output] = T::set_output(tiles, output, weights);
            }
            Ok(scales)
        };
        let scales = tiles.par_chunks_mut(depth).enumerate().map(fill).collect::<Result<_, LoadError>>()?;
        Ok(Self { tiles, scales, outputs, inputs })
    }

    fn depth(&self) -> usize {
        self.inputs.div_ceil(SIDE)
    }
}

impl<T: TileFormat> PackedMatrix for TiledMatrix<T> {
    fn shape(&self) -> [usize; 2] {
        [self.outputs, self.inputs]
    }

    fn row(&self, output: usize) -> Vec<f32> {
        let (panel, lane) = (output / SIDE, output % SIDE);
        let tiles = &self.tiles[panel * self.depth()..][..self.depth()];
        let mut parts: Vec<Lanes> = tiles.iter().map(|tile| tile.output(lane)).collect();
        T::untransform(&mut parts);
        parts.as_flattened()[..self.inputs].iter().map(|value| value * self.scales[panel][lane]).collect()
    }

    fn forward(&self, input: &[f32]) -> Vec<f32> {
        let groups: Vec<_> =
            input.par_chunks(GROUP * self.inputs).map(|rows| T::pack(rows, self.inputs)).collect();
        let tiles_from = |panel| &self.tiles[panel * self.depth()..];
        by_panels([input.len() / self.inputs, self.outputs], tiles_from, |tiles, panel, group, sums| {
            multiply(tiles, &groups[group], sums);
            rows::scale_columns(sums.as_flattened_mut(), &self.scales[panel]);
        })
    }

    fn backward(&self, gradient: &[f32]) -> Vec<f32> {
        let pack = |rows: &[f32]| {
            let mut scaled = rows.to_vec();
            rows::scale_columns(&mut scaled, &self.scales.as_flattened()[..self.outputs]);
            bf16::Tile::pack(&scaled, self.outputs)
        };
        let groups: Vec<_> = gradient.par_chunks(GROUP * self.outputs).map(pack).collect();
        let transposed =
            |panel| self.tiles[panel..].iter().step_by(self.depth()).map(T::transposed).collect::<Vec<_>>();
        by_panels([gradient.len() / self.outputs, self.inputs], transposed, |tiles, _, group, sums| {
            multiply(tiles, &groups[group], sums);
            T::untransform(sums);
        })
    }
}

/// Returns the `[outputs, inputs]` weight gradient `gradientᵀ · input`, with its factors rounded to bf16.
pub(crate) fn weight_gradient(gradient: &[f32], input: &[f32], [outputs, inputs]: [usize; 2]) -> Vec<f32> {
    let pack_input = |rows: &[f32]| {
        let mut tiles = vec![bf16::Tile::ZERO; inputs.div_ceil(SIDE)];
        rows.chunks(inputs).enumerate().for_each(|(at, row)| bf16::set_input(&mut tiles, at, row));
        tiles
    };
    let pack_gradient = |rows: &[f32]| bf16::columns(rows, outputs);
    let blocks = input.par_chunks(SIDE * inputs).zip(gradient.par_chunks(SIDE * outputs));
    let blocks: Vec<_> =
        blocks.map(|(input, gradient)| (pack_input(input), pack_gradient(gradient))).collect();
    by_panels(
        [outputs, inputs],
        |_| (),
        |(), panel, group, sums| {
            for (at, (tiles, columns)) in blocks.iter().enumerate() {
                let next = blocks.get(at + 1).map_or(tiles, |(tiles, _)| tiles);
                tiles[panel].multiply(&next[panel], &columns[group * GROUP..][..sums.len()], sums);
            }
        },
    )
}

/// Multiplies packed rows with as many tiles as the rows are long.
fn multiply<T: TileFormat>(tiles: &[T], rows: &[T::Row], sums: &mut [Lanes]) {
    for (at, rows) in rows.chunks(sums.len()).enumerate() {
        tiles[at].multiply(tiles.get(at + TILES_AHEAD).unwrap_or(&tiles[at]), rows, sums);
    }
}

/// Computes a matrix in parallel, one group of rows by one panel of columns at a time. A thread calls
/// `prepare` when it comes to a new panel.
fn by_panels<P>(
    [rows, width]: [usize; 2],
    prepare: impl Fn(usize) -> P + Sync,
    compute: impl Fn(&P, usize, usize, &mut [Lanes]) + Sync,
) -> Vec<f32> {
    struct OutputPointer(*mut f32);
    // SAFETY: tasks write to parts of the matrix that do not overlap.
    unsafe impl Sync for OutputPointer {}

    let mut matrix = Vec::with_capacity(rows * width);
    let (start, groups) = (&OutputPointer(matrix.as_mut_ptr()), rows.div_ceil(GROUP));
    let (panels, band) =
        (width.div_ceil(SIDE), groups.div_ceil(rayon::current_num_threads()).max(BAND_GROUPS));
    (0..panels * groups).into_par_iter().for_each_init(
        || (None, Sums::new(GROUP.min(rows))),
        |(prepared, sums): &mut (Option<(usize, P)>, Sums), task| {
            let first = task / (panels * band) * band;
            let (within, height) = (task - first * panels, band.min(groups - first));
            let (panel, group) = (within / height, first + within % height);
            prepared.take_if(|(held, _)| *held != panel);
            let (_, prepared) = prepared.get_or_insert_with(|| (panel, prepare(panel)));
            let sums = &mut sums[..GROUP.min(rows - group * GROUP)];
            sums.fill([0.0; SIDE]);
            compute(prepared, panel, group, sums);
            for (row, sums) in (group * GROUP..).zip(sums) {
                let (at, count) = (row * width + panel * SIDE, SIDE.min(width - panel * SIDE));
                // SAFETY: the row and the columns are within the matrix, and are this task's alone.
                unsafe {
                    match count {
                        SIDE => start.0.add(at).cast::<Lanes>().write(*sums),
                        _ => start.0.add(at).copy_from_nonoverlapping(sums.as_ptr(), count),
                    }
                }
            }
        },
    );
    // SAFETY: the tasks have written every row of every panel.
    unsafe { matrix.set_len(rows * width) };
    matrix
}
