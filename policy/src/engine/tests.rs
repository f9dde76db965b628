use std::sync::{Arc, Mutex};

use corrobora_runtime::model::Request;
use corrobora_runtime::schema::Schema;

use super::*;
use crate::chat::Prompt;
use crate::grammar::GrammarCompiler;
use crate::tests::{adapter, checkpoint, item, network, request};
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Network, Precision};

const ROLE_TOKENS: usize = 100;

#[derive(Clone, Debug, Default)]
struct Counts {
    steps: usize,
    /// The count leaves out draft tokens.
    tokens: usize,
    max_items: usize,
    max_pages: usize,
}

struct CountingSession(Box<dyn Session>, Arc<Mutex<Counts>>);

impl Session for CountingSession {
    fn run(&mut self, items: &mut [BatchItem]) -> Vec<f32> {
        let logits = self.0.run(items);
        let mut counts = self.1.lock().unwrap();
        counts.steps += 1;
        counts.tokens +=
            items.iter().map(|it| it.tokens.len() - it.num_logits.saturating_sub(1)).sum::<usize>();
        counts.max_items = counts.max_items.max(items.len());
        counts.max_pages = counts.max_pages.max(self.0.pages_in_use());
        logits
    }

    fn page_bytes(&self) -> usize {
        1
    }

    fn pages_in_use(&self) -> usize {
        self.0.pages_in_use()
    }
}

struct Fixture {
    network: Network,
    vocabulary: Arc<Vocabulary>,
    grammars: GrammarCompiler,
    engine: Engine,
    counts: Arc<Mutex<Counts>>,
}

impl Fixture {
    fn new(pages: usize) -> Self {
        let network = network(&checkpoint("llama"), Precision::Int8);
        let counts = Arc::<Mutex<Counts>>::default();
        let vocabulary = Arc::new(crate::tests::vocabulary(&checkpoint("llama")));
        let engine = Engine::new(Box::new(CountingSession(network.session(), counts.clone())), pages, 384);
        Self {
            grammars: GrammarCompiler::new(vocabulary.clone()).unwrap(),
            network,
            vocabulary,
            engine,
            counts,
        }
    }

    /// The prompt is the role's prefix followed by `own`.
    fn sequence(&self, own: &[u32], request: &Request) -> (Sequence, ReplyReceiver) {
        let tokens: Vec<u32> = (10..).take(ROLE_TOKENS).chain(own.iter().copied()).collect();
        let max_length = tokens.len() + request.max_tokens;
        let grammar = self.grammars.compile(&request.schema).unwrap();
        let prompt = Prompt { tokens, role_prefix_len: ROLE_TOKENS };
        Sequence::new(self.vocabulary.clone(), prompt, grammar, request, max_length, 0)
    }

    fn submit(&mut self, own: &[u32], request: &Request, adapter: Option<&Arc<Adapter>>) -> ReplyReceiver {
        let (mut sequence, receiver) = self.sequence(own, request);
        sequence.adapter = adapter.cloned();
        self.engine.submit(sequence);
        receiver
    }

    fn finish(&mut self) -> Counts {
        while !self.engine.is_idle() {
            self.engine.step();
        }
        std::mem::take(&mut self.counts.lock().unwrap())
    }

    fn tokens_run(&mut self, own: &[u32], adapter: Option<&Arc<Adapter>>) -> usize {
        let _receiver = self.submit(own, &one_token_request(0), adapter);
        self.finish().tokens
    }
}

/// Makes a request for which one token is sampled and no other is run.
fn one_token_request(seed: u32) -> Request {
    Request { schema: Schema::Integer { min: 0, max: 9 }, max_tokens: 1, ..request(seed) }
}

#[test]
fn a_role_a_growing_trace_and_a_group_each_compute_their_shared_part_once() {
    let mut fixture = Fixture::new(100);
    assert_eq!(fixture.tokens_run(&[1; 50], None), ROLE_TOKENS + 50);
    assert_eq!(fixture.tokens_run(&[2; 50], None), 50);
    assert_eq!(fixture.tokens_run(&[1; 80], None), 30);
    let _group: Vec<_> =
        (0..8).map(|seed| fixture.submit(&[3; 90], &one_token_request(seed), None)).collect();
    let counts = fixture.finish();
    assert_eq!((counts.tokens, counts.max_items), (90 + 7, 7));
}

#[test]
fn cached_prefixes_belong_to_one_version_of_an_adapter() {
    let mut fixture = Fixture::new(100);
    let old = adapter(&fixture.network, 1);
    let new = Arc::new(old.updated(|_| {}));
    for adapter in [None, Some(&old), Some(&new)] {
        assert_eq!(fixture.tokens_run(&[1], adapter), ROLE_TOKENS + 1);
    }
    assert_eq!(fixture.tokens_run(&[1], Some(&old)), 1);
    drop(old);
    fixture.tokens_run(&[1], None);
    assert_eq!(fixture.engine.session.pages_in_use(), 4);
}

#[test]
fn a_small_budget_queues_requests_keeps_the_role_and_changes_no_reply() {
    let run = |pages| {
        let mut fixture = Fixture::new(pages);
        let receivers: Vec<_> =
            (0..12).map(|seed| fixture.submit(&[seed + 3; 70], &request(seed), None)).collect();
        let counts = fixture.finish();
        assert_eq!(fixture.tokens_run(&[1], None), 1);
        let replies = receivers.into_iter().map(|mut receiver| receiver.try_recv().unwrap().unwrap().0);
        (Vec::from_iter(replies), counts)
    };
    let (expected, roomy) = run(1000);
    let (replies, tight) = run(11);
    assert_eq!(replies, expected);
    assert!(roomy.max_items >= 11 && tight.max_items == 2 && tight.max_pages <= 11, "{roomy:?} {tight:?}");

    assert_eq!(Fixture::new(0).tokens_run(&[1], None), ROLE_TOKENS + 1);
}

#[test]
fn forced_tokens_take_no_step_and_a_cancelled_request_takes_no_more() {
    let mut fixture = Fixture::new(100);
    let schema = Schema::object([("a rather long name", Schema::Boolean), ("and another", Schema::Boolean)]);
    let mut receiver = fixture.submit(&[1], &Request { schema, ..request(0) }, None);
    assert!(fixture.finish().steps <= 6 && receiver.try_recv().unwrap().unwrap().0.completion_tokens > 30);

    let receiver = fixture.submit(&[2], &request(0), None);
    fixture.engine.step();
    drop(receiver);
    assert_eq!(fixture.finish().steps, 1);
}

#[test]
fn draft_tokens_save_steps_and_change_no_reply() {
    let mut fixture = Fixture::new(100);
    let mut saved = 0;
    for (seed, temperature) in [(0, 0.0), (1, 0.3), (2, 0.5), (3, 1.0)] {
        let schema = Schema::list(Schema::choice(["ab", "ac", "d"]), 20, 20);
        let request = Request { schema, temperature, max_tokens: 200, ..request(seed) };
        let (mut sequence, mut expected) = fixture.sequence(&[1], &request);
        let mut table = BlockTable::default();
        let mut session = fixture.network.session();
        let mut steps = 0;
        while sequence.is_active() {
            let tokens = &sequence.tokens()[table.len()..];
            let mut logits = session.run(&mut [item(tokens, &mut table, None, 1)]);
            sequence.advance(&mut logits);
            steps += 1;
        }
        let mut receiver = fixture.submit(&[1], &request, None);
        saved += steps - fixture.finish().steps;
        let outcome = |receiver: &mut ReplyReceiver| {
            let (reply, sample) = receiver.try_recv().unwrap().unwrap();
            (reply.text, sample)
        };
        assert_eq!(outcome(&mut receiver), outcome(&mut expected));
    }
    assert!(saved > 10, "{saved}");
}
