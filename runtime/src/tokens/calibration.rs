//! Fits [`TokenRates`] to a model, from its tokenizer or from the usage that its server has reported.

use super::{Counter, PER_MESSAGE, SCRIPTS, Script, TokenRates};
use crate::model::Message;

/// Text varies, so a rate is this much above what was measured.
const MARGIN: f64 = 1.1;
/// Rates are rounded up to a multiple of this, so that a few more calls seldom change them.
const STEP: f64 = 5.0;
/// In a prompt with less of a script than this base count, the server's own additions would outweigh it.
const MIN_SAMPLE: usize = 400;
/// No rate is above this, whatever a server reports.
const MAX_RATE: f64 = 150.0;

const SAMPLES: [(Script, &str); 4] = [
    (
        Script::CyrillicOrGreek,
        "Старая мельница стоит у реки, недалеко от железнодорожного моста. Исследователи считают, что её построили \
         переселенцы из северных губерний. Ο παλιός μύλος βρίσκεται δίπλα στο ποτάμι.",
    ),
    (
        Script::ArabicOrHebrew,
        "تقع الطاحونة القديمة على ضفة النهر قرب جسر السكة الحديدية، ويعتقد الباحثون أن المهاجرين بنوها. הטחנה הישנה עומדת ליד הנהר.",
    ),
    (
        Script::Cjk,
        "旧磨坊坐落在河边，离铁路桥不远。研究者认为它是北方移民修建的。古い水車小屋は川のそばにあります。오래된 방앗간은 강가에 있습니다.",
    ),
    (
        Script::IndicOrThai,
        "पुरानी चक्की नदी के किनारे रेलवे पुल के पास है। शोधकर्ताओं का मानना है कि इसे प्रवासियों ने बनाया था। โรงสีเก่าตั้งอยู่ริมแม่น้ำ",
    ),
];

/// A text's base count in each script and outside any, with the number of tokens that it really took.
struct Measurement {
    by_script: [usize; SCRIPTS],
    fixed: usize,
    actual: usize,
}

impl Measurement {
    fn of<'a>(texts: impl IntoIterator<Item = &'a str>, fixed: usize, actual: usize) -> Self {
        let mut measurement = Self { by_script: [0; SCRIPTS], fixed, actual };
        let mut counter = Counter::default();
        for character in texts.into_iter().flat_map(str::chars) {
            match counter.cost(character) {
                (Some(script), count) => measurement.by_script[script as usize] += count,
                (None, count) => measurement.fixed += count,
            }
        }
        measurement
    }
}

impl TokenRates {
    /// Measures a tokenizer on a sample of each script. The base count is already made for English.
    pub fn from_tokenizer(count_tokens: impl Fn(&str) -> Option<usize>) -> Option<Self> {
        let mut rates = Self::default();
        for (script, text) in SAMPLES {
            rates.fit(script as usize, &[&Measurement::of([text], 0, count_tokens(text)?)]);
        }
        Some(rates)
    }

    /// Fits the rates to earlier prompts and the tokens that a server reported for them. A script that they lack keeps its
    /// [typical](Self::TYPICAL) rate.
    pub fn from_usage(calls: &[(Vec<Message>, usize)]) -> Self {
        let mut measurements = Vec::new();
        for (messages, actual) in calls {
            // A server that reports no usage is charged the base count, which says nothing of its tokenizer.
            if *actual != Self::default().estimate_messages(messages) {
                let texts = messages.iter().map(|message| &*message.content);
                measurements.push(Measurement::of(texts, PER_MESSAGE * (messages.len() + 1), *actual));
            }
        }
        let mut rates = Self::TYPICAL;
        // Latin comes first, since every prompt has instructions in it.
        for script in 0..SCRIPTS {
            let is_main_script = |it: &&Measurement| {
                let others: usize =
                    (1..SCRIPTS).filter(|&other| other != script).map(|other| it.by_script[other]).sum();
                it.by_script[script] >= MIN_SAMPLE.max(10 * others)
            };
            rates.fit(script, &Vec::from_iter(measurements.iter().filter(is_main_script)));
        }
        rates
    }

    /// Sets one script's rate from the tokens that the rest of each text does not account for.
    fn fit(&mut self, script: usize, measurements: &[&Measurement]) {
        let mut tokens = 0.0;
        let mut base_count = 0;
        for Measurement { by_script, fixed, actual } in measurements {
            tokens += *actual as f64 - *fixed as f64;
            for other in (0..SCRIPTS).filter(|&other| other != script) {
                tokens -= by_script[other] as f64 * f64::from(self.0[other]) / 100.0 / MARGIN;
            }
            base_count += by_script[script];
        }
        // A server that truncates prompts reports too few tokens, so there is a floor.
        let min_rate = if script == Script::Latin as usize { 80.0 } else { 15.0 };
        if base_count > 0 {
            let rate = (100.0 * MARGIN * tokens / base_count as f64 / STEP).ceil() * STEP;
            self.0[script] = rate.clamp(min_rate, MAX_RATE) as u16;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Speaker;

    #[test]
    fn reported_usage_sets_the_rate_of_the_scripts_that_it_covers() {
        // This tokenizer makes a token of each word.
        let call = |text: &str| (vec![Message::new(Speaker::User, text.repeat(300))], 900 + 2 * PER_MESSAGE);
        let rates = TokenRates::from_usage(&[call("the oldest mill "), call("у самой реки ")]);
        assert_eq!(rates, TokenRates([85, 20, 40, 45, 35]));
        assert_eq!(TokenRates::from_usage(&[]), TokenRates::TYPICAL);
    }

    #[test]
    fn a_tokenizer_of_bytes_costs_more_than_one_of_characters() {
        let russian = "старая мельница у реки ".repeat(20);
        for count in [str::len, |text: &str| text.chars().count()] {
            let rates = TokenRates::from_tokenizer(|text| Some(count(text))).unwrap();
            assert!(
                (count(&russian)..count(&russian) * 5 / 4).contains(&rates.estimate(&russian)),
                "{rates:?}"
            );
        }
    }
}
