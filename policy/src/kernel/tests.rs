use super::product::{PackedMatrix, TileFormat, TiledMatrix};
use super::*;
use crate::tests::{numbers, relative_error};

fn product(left: &[f32], right_rows: &[f32], depth: usize) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    left.chunks(depth).flat_map(|row| right_rows.chunks(depth).map(move |column| dot(row, column))).collect()
}

fn matches_the_plain_product<T: TileFormat>(tolerance: f32) {
    for (rows, inputs, outputs) in [(1, 3, 5), (7, 64, 64), (50, 130, 70)] {
        let weights = numbers(1, outputs * inputs);
        let input = numbers(2, rows * inputs);
        let gradient = numbers(3, rows * outputs);
        let read =
            |range: std::ops::Range<usize>| Ok(weights[range.start * inputs..range.end * inputs].to_vec());
        let matrix = TiledMatrix::<T>::new([outputs, inputs], read).unwrap();
        let forward = matrix.forward(&input);
        assert!(relative_error(&forward, &product(&input, &weights, inputs)) < tolerance);
        let expected = product(&gradient, &dense::transposed(&weights, inputs), outputs);
        assert!(relative_error(&matrix.backward(&gradient), &expected) < tolerance);
        assert!(relative_error(&matrix.row(outputs - 1), &weights[(outputs - 1) * inputs..]) < tolerance);
        assert_eq!(matrix.forward(&input[(rows - 1) * inputs..]), forward[(rows - 1) * outputs..]);
    }
}

#[test]
fn both_formats_match_the_plain_product_at_awkward_sizes() {
    matches_the_plain_product::<bf16::Tile>(0.005);
    matches_the_plain_product::<int8::Tile>(0.015);
}

fn assert_tile_products_agree<T: TileFormat>(multiply: impl Fn(&T, InstructionSet, &[T::Row], &mut [Lanes])) {
    let mut tile = [T::ZERO];
    for (output, weights) in numbers(4, SIDE * SIDE).chunks(SIDE).enumerate() {
        // After the Hadamard transform, a lone weight or input becomes the largest byte in every lane.
        T::set_output(&mut tile, output, if output == 0 { &[1.0] } else { weights });
    }
    for count in 1..=13 {
        let mut input = numbers(5, count * SIDE);
        input[1..SIDE].fill(0.0);
        let sums_with = |instructions| {
            let mut sums = vec![[1.0; SIDE]; count];
            multiply(&tile[0], instructions, &T::pack(&input, SIDE), &mut sums);
            sums.concat()
        };
        for instructions in InstructionSet::available() {
            let error = relative_error(&sums_with(instructions), &sums_with(InstructionSet::Portable));
            assert!(error < 1e-6, "{instructions:?}, {count} rows: {error}");
        }
    }
}

#[test]
fn every_instruction_set_agrees_with_portable_code() {
    assert_tile_products_agree::<bf16::Tile>(|tile, set, rows, sums| {
        tile.multiply_with(set, tile, rows, sums)
    });
    assert_tile_products_agree::<int8::Tile>(|tile, set, rows, sums| {
        tile.multiply_with(set, tile, rows, sums)
    });
}

/// A process chooses its instruction set once, so each set gets a process. The first test covers packing and the
/// products, and the second covers the forward and backward pass of every fused operation.
#[test]
fn the_kernels_match_plain_f32_with_every_available_instruction_set() {
    for name in InstructionSet::available().map(InstructionSet::name) {
        let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
        tests.args(["both_formats_match_the_plain_product", "every_storage_gives_nearly_the_plain_gradient"]);
        let report =
            String::from_utf8(tests.env("CORROBORA_KERNELS", name).output().unwrap().stdout).unwrap();
        assert!(report.contains(" 2 passed; 0 failed"), "{name}: {report}");
    }
}

#[test]
fn the_exponential_is_close_and_keeps_its_edges() {
    for step in -860..860 {
        let power = step as f32 / 10.0;
        assert!((rows::exp(power) / power.exp() - 1.0).abs() < 5e-7, "{power}");
    }
    assert_eq!(rows::exp(f32::NEG_INFINITY), 0.0);
    assert!(rows::exp(f32::NAN).is_nan());
}
