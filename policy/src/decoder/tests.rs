use burn_autodiff::Autodiff;
use burn_flex::Flex;

use super::*;
use crate::block_table::BlockTable;
use crate::config::Heads;
use crate::speed::mean_loss_grads;
use crate::tests::{LAYOUTS, adapter, checkpoint, item, network, numbers, relative_error};
use crate::weights::Weights;
use crate::{Network, Precision};

fn ids(seed: u64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..300)).collect()
}

/// Makes random tokens, of which two in three are scored.
fn sequence(seed: u64, count: usize) -> Vec<Token> {
    (0..).zip(ids(seed, count)).map(|(at, id)| Token::plain(id, at % 3 > 0)).collect()
}

fn alone(network: &Network, tokens: &[u32], adapter: Option<&Arc<Adapter>>, num_logits: usize) -> Vec<f32> {
    network.session().run(&mut [item(tokens, &mut BlockTable::default(), adapter, num_logits)])
}

fn decoder(layout: &str, storage: Storage) -> Decoder<Flex> {
    let config = Config::load(&checkpoint(layout)).unwrap();
    let weights = Weights::open(&checkpoint(layout), &config).unwrap();
    Decoder::load(config, &weights, storage).unwrap()
}

#[test]
fn a_sequence_is_the_same_batched_cached_forked_and_truncated_as_alone() {
    for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 0.0), (Precision::Int8, 0.0)] {
        let network = network(&checkpoint("qwen3"), precision);
        let [first, second] = [1, 2].map(|seed| adapter(&network, seed));
        let mut session = network.session();
        let tokens = ids(1, 140);
        let mut original = BlockTable::default();
        session.run(&mut [item(&tokens[..100], &mut original, Some(&first), 0)]);

        let fork = [&tokens[..70], &ids(2, 40)].concat();
        let other = ids(3, 40);
        let mut tables = [original.prefix(70), BlockTable::default(), BlockTable::default(), original];
        let parts = [(&fork, Some(&first)), (&other, None), (&other, Some(&second)), (&tokens, Some(&first))];
        let mut batch = Vec::new();
        for (table, (all, adapter)) in tables.iter_mut().zip(parts) {
            batch.push(item(&all[all.len() - 40..], table, adapter, 2));
        }
        let expected = parts.map(|(tokens, adapter)| alone(&network, tokens, adapter, 2));
        assert!(relative_error(&session.run(&mut batch), &expected.concat()) <= tolerance, "{precision:?}");
        assert!(relative_error(&expected[1], &expected[2]) > 0.1);

        // The original is untouched by its fork, and its truncated end is forgotten.
        tables[3].truncate(80);
        let next = session.run(&mut [item(&[7], &mut tables[3], Some(&first), 1)]);
        let expected = alone(&network, &[&tokens[..80], &[7]].concat(), Some(&first), 1);
        assert!(relative_error(&next, &expected) <= tolerance);
        drop(tables);
        assert_eq!(session.pages_in_use(), 0);
    }
}

#[test]
fn a_full_fine_tune_shares_a_batch_and_runs_as_the_model_that_it_is_saved_as() {
    for layout in LAYOUTS {
        let base = network(&checkpoint(layout), Precision::Bf16);
        let folder = tempfile::tempdir().unwrap();
        let perturb = |values: &mut [f32]| values.iter_mut().step_by(3).for_each(|value| *value *= 1.5);
        let full = Arc::new(Adapter::full(&base).unwrap().updated(perturb));
        let tokens = ids(1, 20);
        full.save(folder.path(), &base, "").unwrap();
        let expected =
            [&network(folder.path(), Precision::Bf16), &base].map(|network| alone(network, &tokens, None, 1));

        let [mut first, mut second] = <[BlockTable; 2]>::default();
        let mut batch = [item(&tokens, &mut first, Some(&full), 1), item(&tokens, &mut second, None, 1)];
        assert_eq!(base.session().run(&mut batch), expected.concat(), "{layout}");
        assert_ne!(expected[0], expected[1]);
    }
}

#[test]
fn an_adapter_that_has_diverged_spoils_no_later_sequence() {
    for precision in [Precision::F32, Precision::Int8] {
        let network = network(&checkpoint("llama"), precision);
        let mut session = network.session();
        let broken = Arc::new(adapter(&network, 1).updated(|values| values.fill(f32::NAN)));
        let mut run =
            |tokens, adapter| session.run(&mut [item(tokens, &mut BlockTable::default(), adapter, 1)]);
        assert!(run(&[9; 60], Some(&broken)).iter().all(|logit| logit.is_nan()));
        assert_eq!(run(&[1, 2, 3], None), alone(&network, &[1, 2, 3], None, 1));
    }
}

#[test]
fn training_logprobs_match_inference_logits() {
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
        let network = network(&checkpoint("qwen2"), precision);
        let adapter = adapter(&network, 1);
        let tokens = sequence(1, 330);
        let logits = alone(&network, &ids(1, 330), Some(&adapter), 330);
        let rows = logits.chunks(network.config.vocab_size).zip(&tokens[1..]);
        let logprob = |(logits, next): (&[f32], &Token)| {
            logits[next.id as usize] - logits.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        };
        let expected: Vec<f32> = rows.filter(|(_, next)| next.choice.is_some()).map(logprob).collect();
        let packed = network.logprobs(Some(&adapter), &[&sequence(2, 3), &tokens]).unwrap();
        assert!(relative_error(&packed[2..], &expected) < 1e-5, "{precision:?}");
    }
}

/// Returns a LoRA adapter and a full fine-tune.
fn adapters(layout: &str) -> [Arc<Adapter>; 2] {
    let network = network(&checkpoint(layout), Precision::F32);
    [adapter(&network, 1), Arc::new(Adapter::full(&network).unwrap())]
}

fn summed_gradient(network: &Network, adapter: &Adapter, sequences: &[Vec<Token>]) -> Vec<f32> {
    let sequences: Vec<&[Token]> = sequences.iter().map(Vec::as_slice).collect();
    network.gradient(adapter, &sequences, |logprobs| vec![1.0; logprobs.len()]).unwrap()
}

#[test]
fn a_packed_gradient_is_the_sum_of_its_sequences() {
    for precision in [Precision::F32, Precision::Int8] {
        let network = network(&checkpoint("llama"), precision);
        let sequences = [sequence(1, 70), sequence(2, 2), sequence(3, 260)];
        for adapter in adapters("llama") {
            let mut sum = vec![0.0; adapter.values().len()];
            for one in sequences.chunks(1) {
                crate::kernel::rows::add(&mut sum, &summed_gradient(&network, &adapter, one));
            }
            let error = relative_error(&summed_gradient(&network, &adapter, &sequences), &sum);
            assert!(error < 1e-4, "{precision:?}: {error}");
        }
    }
}

#[test]
fn gradient_checkpointing_changes_no_gradient() {
    let tokens = sequence(1, 30);
    let adapter = adapter(&network(&checkpoint("qwen3"), Precision::F32), 1);
    for storage in [Storage::Tensors(DType::F32), Storage::Int8Tiles] {
        let decoder = decoder("qwen3", storage);
        let uploaded = decoder.upload(&adapter);
        let pass = training::TrainingPass::new(&decoder, Some(&uploaded), &[&tokens]);
        let gradient = |kept| pass.gradient(kept, &adapter, Box::new(mean_loss_grads)).unwrap();
        let [none, one, all] = [0, 1, 2].map(gradient);
        assert!(relative_error(&none, &all).max(relative_error(&one, &all)) < 1e-6);
    }
}

#[test]
fn the_plain_gradient_matches_finite_differences() {
    for (layout, adapter) in LAYOUTS.into_iter().flat_map(|layout| adapters(layout).map(|it| (layout, it))) {
        let network = network(&checkpoint(layout), Precision::F32);
        let sequences = [&sequence(1, 20)[..]];
        let gradient = network.gradient(&adapter, &sequences, mean_loss_grads).unwrap();
        // In this direction every value's gradient counts.
        let direction = gradient.iter().map(|grad| grad.signum());
        let loss = |step: f32| {
            let moved = adapter.updated(|values| {
                values.iter_mut().zip(direction.clone()).for_each(|(value, sign)| *value += step * sign)
            });
            let logprobs = network.logprobs(Some(&moved), &sequences).unwrap();
            -logprobs.iter().sum::<f32>() / logprobs.len() as f32
        };
        let step = 1e-4;
        let expected: f32 = gradient.iter().map(|grad| grad.abs()).sum();
        let ratio = (loss(step) - loss(-step)) / (2.0 * step) / expected;
        assert!((ratio - 1.0).abs() < 0.005, "{layout}: {ratio}");
    }
}

#[test]
fn every_storage_gives_nearly_the_plain_gradient() {
    for (layout, adapter) in LAYOUTS.into_iter().flat_map(|layout| adapters(layout).map(|it| (layout, it))) {
        let sequences = [sequence(1, 150), sequence(2, 9)];
        let expected = summed_gradient(&network(&checkpoint(layout), Precision::F32), &adapter, &sequences);
        // An error of 0.14 is a cosine of 0.99. The last storage is how CUDA holds weights.
        for (storage, tolerance) in
            [(Storage::Bf16Tiles, 0.04), (Storage::Int8Tiles, 0.14), (Storage::Tensors(DType::BF16), 0.04)]
        {
            let decoder = decoder(layout, storage);
            let network = Network::with_backend(decoder.config.clone(), Arc::new(decoder));
            let error = relative_error(&summed_gradient(&network, &adapter, &sequences), &expected);
            assert!(error < tolerance, "{layout}, {storage:?}: {error}");
            assert!(alone(&network, &[1, 2], None, 1).iter().all(|logit| logit.is_finite()));
        }
    }
}

#[test]
fn fused_attention_matches_the_plain_one_with_heads_wider_than_a_tile() {
    let heads = Heads { num_q: 6, num_kv: 2, dim: 80 };
    let sequences = [0..5, 5..600];
    let device = Default::default();
    let random =
        |seed, heads: usize| tensor::<Autodiff<Flex>>(numbers(seed, 600 * heads * 80), heads * 80, &device);
    let [plain, fused] = [false, true].map(|is_fused| {
        let inputs =
            [random(1, 6) * 4.0, random(2, 2), random(3, 2)].map(|input| input.detach().require_grad());
        let output = attention::attend_packed(inputs.clone(), &sequences, heads, is_fused);
        let gradients = (output.clone() * random(4, 6)).sum().backward();
        let [queries, keys, values] = inputs.map(|input| into_values(input.grad(&gradients).unwrap()));
        [into_values(output), queries, keys, values]
    });
    for (fused, plain) in fused.iter().zip(&plain) {
        assert!(relative_error(fused, plain) < 0.01);
    }
}

#[test]
fn sequences_that_cannot_be_scored_are_refused() {
    let network = network(&checkpoint("llama"), Precision::Int8);
    let token = Token::plain;
    for (tokens, problem) in [
        (vec![], "must open"),
        (vec![token(1, true)], "must open"),
        (vec![token(1, false)], "no token is scored"),
        (vec![token(1, false), token(320, true)], "token 320"),
        (sequence(1, 513), "longer"),
    ] {
        assert!(network.logprobs(None, &[&tokens]).unwrap_err().contains(problem), "{problem}");
    }
    assert!(network.gradient(&adapter(&network, 1), &[&sequence(1, 5)], |_| vec![1.0]).is_err());
}
