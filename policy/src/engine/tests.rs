use std::sync::{Arc, Mutex};

use corrobora_runtime::model::Request;
use corrobora_runtime::schema::Schema;

use super::*;
use crate::chat::Prompt;
use crate::grammar::Grammars;
use crate::tests::{adapter, checkpoint, network, request};
use crate::vocabulary::Vocabulary;
use crate::{Adapter, Network, Precision};

const ROLE_TOKENS: usize = 100;

#[derive(Clone, Debug, Default)]
struct Tally {
    steps: usize,
    /// Without guesses.
    tokens: usize,
    most_feeds: usize,
    most_pages: usize,
}

struct Counted(Box<dyn Session>, Arc<Mutex<Tally>>);

impl Session for Counted {
    fn run(&mut self, feeds: &mut [Feed]) -> Vec<f32> {
        let (logits, mut tally) = (self.0.run(feeds), self.1.lock().unwrap());
        tally.steps += 1;
        tally.tokens +=
            feeds.iter().map(|feed| feed.tokens.len() - feed.wanted.saturating_sub(1)).sum::<usize>();
        tally.most_feeds = tally.most_feeds.max(feeds.len());
        tally.most_pages = tally.most_pages.max(self.0.pages_in_use());
        logits
    }

    fn page_bytes(&self) -> usize {
        1
    }

    fn pages_in_use(&self) -> usize {
        self.0.pages_in_use()
    }
}

struct Bench {
    network: Network,
    vocabulary: Arc<Vocabulary>,
    grammars: Grammars,
    engine: Engine,
    tally: Arc<Mutex<Tally>>,
}

impl Bench {
    fn new(pages: usize) -> Self {
        let (network, tally) =
            (network(&checkpoint("llama"), Precision::Int8), Arc::<Mutex<Tally>>::default());
        let vocabulary = Arc::new(crate::tests::vocabulary(&checkpoint("llama")));
        let engine = Engine::new(Box::new(Counted(network.session(), tally.clone())), pages, 384);
        Self { grammars: Grammars::new(vocabulary.clone()).unwrap(), network, vocabulary, engine, tally }
    }

    /// The prompt is the role's, then `own`.
    fn sequence(&self, own: &[u32], request: &Request) -> (Sequence, Answer) {
        let tokens: Vec<u32> = (10..).take(ROLE_TOKENS).chain(own.iter().copied()).collect();
        let (length, grammar) =
            (tokens.len() + request.max_tokens, self.grammars.compile(&request.schema).unwrap());
        Sequence::new(
            self.vocabulary.clone(),
            Prompt { tokens, shared: ROLE_TOKENS },
            grammar,
            request,
            length,
            0,
        )
    }

    fn submit(&mut self, own: &[u32], request: &Request, adapter: Option<&Arc<Adapter>>) -> Answer {
        let (mut sequence, answer) = self.sequence(own, request);
        sequence.adapter = adapter.cloned();
        self.engine.submit(sequence);
        answer
    }

    fn finish(&mut self) -> Tally {
        while !self.engine.is_idle() {
            self.engine.step();
        }
        std::mem::take(&mut self.tally.lock().unwrap())
    }

    fn tokens_run(&mut self, own: &[u32], adapter: Option<&Arc<Adapter>>) -> usize {
        let _answer = self.submit(own, &brief(0), adapter);
        self.finish().tokens
    }
}

/// One token is sampled, and no other is run.
fn brief(seed: u32) -> Request {
    Request { schema: Schema::Integer { min: 0, max: 9 }, max_tokens: 1, ..request(seed) }
}

#[test]
fn a_role_a_growing_trace_and_a_group_each_compute_their_shared_part_once() {
    let mut bench = Bench::new(100);
    assert_eq!(bench.tokens_run(&[1; 50], None), ROLE_TOKENS + 50);
    assert_eq!(bench.tokens_run(&[2; 50], None), 50);
    assert_eq!(bench.tokens_run(&[1; 80], None), 30);
    let _group: Vec<_> = (0..8).map(|seed| bench.submit(&[3; 90], &brief(seed), None)).collect();
    let tally = bench.finish();
    assert_eq!((tally.tokens, tally.most_feeds), (90 + 7, 7));
}

#[test]
fn cached_prefixes_belong_to_one_version_of_an_adapter() {
    let mut bench = Bench::new(100);
    let old = adapter(&bench.network, 1);
    let new = Arc::new(old.updated(|_| {}));
    for adapter in [None, Some(&old), Some(&new)] {
        assert_eq!(bench.tokens_run(&[1], adapter), ROLE_TOKENS + 1);
    }
    assert_eq!(bench.tokens_run(&[1], Some(&old)), 1);
    drop(old);
    bench.tokens_run(&[1], None);
    assert_eq!(bench.engine.session.pages_in_use(), 4);
}

#[test]
fn a_small_budget_queues_requests_keeps_the_role_and_changes_no_reply() {
    let run = |pages| {
        let mut bench = Bench::new(pages);
        let answers: Vec<_> =
            (0..12).map(|seed| bench.submit(&[seed + 3; 70], &request(seed), None)).collect();
        let tally = bench.finish();
        assert_eq!(bench.tokens_run(&[1], None), 1);
        (
            answers.into_iter().map(|mut answer| answer.try_recv().unwrap().unwrap().0).collect::<Vec<_>>(),
            tally,
        )
    };
    let ((expected, roomy), (replies, tight)) = (run(1000), run(11));
    assert_eq!(replies, expected);
    assert!(roomy.most_feeds >= 11 && tight.most_feeds == 2 && tight.most_pages <= 11, "{roomy:?} {tight:?}");

    let mut bench = Bench::new(0);
    assert_eq!(bench.tokens_run(&[1], None), ROLE_TOKENS + 1);
}

#[test]
fn forced_tokens_take_no_step_and_a_cancelled_request_takes_no_more() {
    let mut bench = Bench::new(100);
    let schema = Schema::object([("a rather long name", Schema::Boolean), ("and another", Schema::Boolean)]);
    let mut answer = bench.submit(&[1], &Request { schema, ..request(0) }, None);
    assert!(bench.finish().steps <= 6 && answer.try_recv().unwrap().unwrap().0.completion_tokens > 30);

    let answer = bench.submit(&[2], &request(0), None);
    bench.engine.step();
    drop(answer);
    assert_eq!(bench.finish().steps, 1);
}

#[test]
fn guesses_save_steps_and_change_no_reply() {
    let (mut bench, mut saved) = (Bench::new(100), 0);
    for (seed, temperature) in [(0, 0.0), (1, 0.3), (2, 0.5), (3, 1.0)] {
        let schema = Schema::list(Schema::choice(["ab", "ac", "d"]), 20, 20);
        let request = Request { schema, temperature, max_tokens: 200, ..request(seed) };
        let ((mut sequence, mut expected), mut memory) = (bench.sequence(&[1], &request), Memory::default());
        let (mut session, mut steps) = (bench.network.session(), 0);
        while sequence.is_wanted() {
            let tokens = &sequence.tokens()[memory.len()..];
            let mut logits =
                session.run(&mut [Feed { tokens, memory: &mut memory, adapter: None, wanted: 1 }]);
            sequence.advance(&mut logits);
            steps += 1;
        }
        let mut answer = bench.submit(&[1], &request, None);
        saved += steps - bench.finish().steps;
        let written = |answer: &mut Answer| {
            let (reply, sample) = answer.try_recv().unwrap().unwrap();
            (reply.text, sample)
        };
        assert_eq!(written(&mut answer), written(&mut expected));
    }
    assert!(saved > 10, "{saved}");
}
