use burn::backend::Autodiff;
use burn_flex::Flex;

use super::*;
use crate::config::Heads;
use crate::memory::Memory;
use crate::network::Feed;
use crate::speed::mean_loss;
use crate::tests::{LAYOUTS, adapter, checkpoint, network, numbers, relative_error};
use crate::weights::Weights;
use crate::{Network, Precision};

fn ids(seed: u64, count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..300)).collect()
}

/// Two in three are scored.
fn sequence(seed: u64, count: usize) -> Vec<Token> {
    (0..).zip(ids(seed, count)).map(|(at, id)| Token::plain(id, at % 3 > 0)).collect()
}

fn alone(network: &Network, tokens: &[u32], adapter: Option<&Arc<Adapter>>, wanted: usize) -> Vec<f32> {
    network.session().run(&mut [Feed { tokens, memory: &mut Memory::default(), adapter, wanted }])
}

#[test]
fn a_sequence_is_the_same_batched_cached_forked_and_cut_back_as_alone() {
    for (precision, tolerance) in [(Precision::F32, 1e-5), (Precision::Bf16, 0.0), (Precision::Int8, 0.0)] {
        let network = network(&checkpoint("qwen3"), precision);
        let (first, second, mut session) = (adapter(&network, 1), adapter(&network, 2), network.session());
        let (tokens, mut trunk) = (ids(1, 140), Memory::default());
        session.run(&mut [Feed {
            tokens: &tokens[..100],
            memory: &mut trunk,
            adapter: Some(&first),
            wanted: 0,
        }]);

        let (fork, other) = ([&tokens[..70], &ids(2, 40)].concat(), ids(3, 40));
        let mut memories = [trunk.prefix(70), Memory::default(), Memory::default(), trunk];
        let parts = [(&fork, Some(&first)), (&other, None), (&other, Some(&second)), (&tokens, Some(&first))];
        let feeds = memories.iter_mut().zip(parts);
        let mut feeds: Vec<_> = feeds
            .map(|(memory, (all, adapter))| Feed {
                tokens: &all[all.len() - 40..],
                memory,
                adapter,
                wanted: 2,
            })
            .collect();
        let expected = parts.map(|(tokens, adapter)| alone(&network, tokens, adapter, 2));
        assert!(relative_error(&session.run(&mut feeds), &expected.concat()) <= tolerance, "{precision:?}");
        assert!(relative_error(&expected[1], &expected[2]) > 0.1);

        // The trunk is untouched by its fork, and its cut end is forgotten.
        memories[3].truncate(80);
        let next = session.run(&mut [Feed {
            tokens: &[7],
            memory: &mut memories[3],
            adapter: Some(&first),
            wanted: 1,
        }]);
        assert!(
            relative_error(&next, &alone(&network, &[&tokens[..80], &[7]].concat(), Some(&first), 1))
                <= tolerance
        );
        drop(memories);
        assert_eq!(session.pages_in_use(), 0);
    }
}

#[test]
fn whole_weights_share_a_batch_and_run_as_the_model_that_they_are_saved_as() {
    for layout in LAYOUTS {
        let (base, folder) = (network(&checkpoint(layout), Precision::Bf16), tempfile::tempdir().unwrap());
        let shake = |values: &mut [f32]| values.iter_mut().step_by(3).for_each(|value| *value *= 1.5);
        let (whole, tokens) = (Arc::new(Adapter::whole(&base).unwrap().updated(shake)), ids(1, 20));
        whole.save(folder.path(), &base, "").unwrap();
        let expected =
            [&network(folder.path(), Precision::Bf16), &base].map(|network| alone(network, &tokens, None, 1));

        let mut memories = [Memory::default(), Memory::default()];
        let feeds = memories.iter_mut().zip([Some(&whole), None]);
        let mut feeds: Vec<_> =
            feeds.map(|(memory, adapter)| Feed { tokens: &tokens, memory, adapter, wanted: 1 }).collect();
        assert_eq!(base.session().run(&mut feeds), expected.concat(), "{layout}");
        assert_ne!(expected[0], expected[1]);
    }
}

#[test]
fn an_adapter_that_has_diverged_spoils_no_later_sequence() {
    for precision in [Precision::F32, Precision::Int8] {
        let network = network(&checkpoint("llama"), precision);
        let (mut session, broken) =
            (network.session(), Arc::new(adapter(&network, 1).updated(|values| values.fill(f32::NAN))));
        let mut run = |tokens, adapter| {
            session.run(&mut [Feed { tokens, memory: &mut Memory::default(), adapter, wanted: 1 }])
        };
        assert!(run(&[9; 60], Some(&broken)).iter().all(|logit| logit.is_nan()));
        assert_eq!(run(&[1, 2, 3], None), alone(&network, &[1, 2, 3], None, 1));
    }
}

#[test]
fn training_scores_what_sampling_saw() {
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
        let network = network(&checkpoint("qwen2"), precision);
        let (adapter, tokens) = (adapter(&network, 1), sequence(1, 330));
        let logits = alone(&network, &ids(1, 330), Some(&adapter), 330);
        let rows = logits
            .chunks(network.config.vocab_size)
            .zip(&tokens[1..])
            .filter(|(_, next)| next.choice.is_some());
        let score = |(logits, next): (&[f32], &Token)| {
            logits[next.id as usize] - logits.iter().map(|logit| logit.exp()).sum::<f32>().ln()
        };
        let expected: Vec<f32> = rows.map(score).collect();
        let packed = network.log_probabilities(Some(&adapter), &[&sequence(2, 3), &tokens]).unwrap();
        assert!(relative_error(&packed[2..], &expected) < 1e-5, "{precision:?}");
    }
}

/// By a low-rank adapter, and by every weight.
fn adapters(folder: &std::path::Path) -> [Arc<Adapter>; 2] {
    let network = network(folder, Precision::F32);
    [adapter(&network, 1), Arc::new(Adapter::whole(&network).unwrap())]
}

fn summed_gradient(network: &Network, adapter: &Adapter, sequences: &[Vec<Token>]) -> Vec<f32> {
    let sequences: Vec<&[Token]> = sequences.iter().map(Vec::as_slice).collect();
    network.gradient(adapter, &sequences, |scores| vec![1.0; scores.len()]).unwrap()
}

#[test]
fn a_packed_gradient_is_the_sum_of_its_sequences() {
    for precision in [Precision::F32, Precision::Int8] {
        let (network, sequences) =
            (network(&checkpoint("llama"), precision), [sequence(1, 70), sequence(2, 2), sequence(3, 260)]);
        for adapter in adapters(&checkpoint("llama")) {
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
fn recomputing_layers_changes_no_gradient() {
    let (folder, tokens) = (checkpoint("qwen3"), sequence(1, 30));
    let adapter = adapter(&network(&folder, Precision::F32), 1);
    for storage in [Storage::Tensors(DType::F32), Storage::Int8Tiles] {
        let decoder = Decoder::<Flex>::load(
            Config::load(&folder).unwrap(),
            &Weights::open(&folder, &Config::load(&folder).unwrap()).unwrap(),
            storage,
        )
        .unwrap();
        let brought = decoder.bring(&adapter);
        let pass = training::Pass::new(&decoder, Some(&brought), &[&tokens]);
        let [none, one, all] = [0, 1, 2].map(|kept| {
            pass.gradient_keeping(kept, &adapter, Box::new(|scores| Ok(mean_loss(scores)))).unwrap()
        });
        assert!(relative_error(&none, &all).max(relative_error(&one, &all)) < 1e-6);
    }
}

#[test]
fn the_plain_gradient_is_the_slope_of_the_loss() {
    for (layout, adapter) in
        LAYOUTS.into_iter().flat_map(|layout| adapters(&checkpoint(layout)).map(|it| (layout, it)))
    {
        let (network, sequences) = (network(&checkpoint(layout), Precision::F32), [&sequence(1, 20)[..]]);
        let gradient = network.gradient(&adapter, &sequences, mean_loss).unwrap();
        // A direction in which every value's gradient counts.
        let (direction, step) = (gradient.iter().map(|slope| slope.signum()), 1e-4);
        let loss = |step: f32| {
            let moved = adapter.updated(|values| {
                values.iter_mut().zip(direction.clone()).for_each(|(value, sign)| *value += step * sign)
            });
            let scores = network.log_probabilities(Some(&moved), &sequences).unwrap();
            -scores.iter().sum::<f32>() / scores.len() as f32
        };
        let ratio =
            (loss(step) - loss(-step)) / (2.0 * step) / gradient.iter().map(|slope| slope.abs()).sum::<f32>();
        assert!((ratio - 1.0).abs() < 0.005, "{layout}: {ratio}");
    }
}

#[test]
fn every_storage_gives_nearly_the_plain_gradient() {
    for (layout, adapter) in
        LAYOUTS.into_iter().flat_map(|layout| adapters(&checkpoint(layout)).map(|it| (layout, it)))
    {
        let (folder, sequences) = (checkpoint(layout), [sequence(1, 150), sequence(2, 9)]);
        let expected = summed_gradient(&network(&folder, Precision::F32), &adapter, &sequences);
        // An error of 0.14 is a cosine of 0.99. The last is how CUDA holds weights.
        for (storage, tolerance) in
            [(Storage::Bf16Tiles, 0.04), (Storage::Int8Tiles, 0.14), (Storage::Tensors(DType::BF16), 0.04)]
        {
            let config = Config::load(&folder).unwrap();
            let decoder = Decoder::<Flex>::load(
                config.clone(),
                &Weights::open(&folder, &Config::load(&folder).unwrap()).unwrap(),
                storage,
            )
            .unwrap();
            let network = Network::of(config, Arc::new(decoder));
            let error = relative_error(&summed_gradient(&network, &adapter, &sequences), &expected);
            assert!(error < tolerance, "{layout}, {storage:?}: {error}");
            assert!(alone(&network, &[1, 2], None, 1).iter().all(|logit| logit.is_finite()));
        }
    }
}

#[test]
fn fused_attention_matches_the_plain_one_with_heads_wider_than_a_tile() {
    let (heads, sequences, device) =
        (Heads { queries: 6, keys: 2, size: 80 }, [0..5, 5..600], Default::default());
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
        assert!(network.log_probabilities(None, &[&tokens]).unwrap_err().contains(problem), "{problem}");
    }
    assert!(network.gradient(&adapter(&network, 1), &[&sequence(1, 5)], |_| vec![1.0]).is_err());
}
