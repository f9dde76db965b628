//! Questions, with the answers, rubrics and sources that they are graded against.

mod fields;
mod rubrics;

use std::path::Path;

use corrobora_agents::config::ResearchConfig;
use corrobora_agents::rubric::Rubric;
use corrobora_runtime::tokens;
use serde::Serialize;

use crate::datasets::rows;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Question {
    /// The id that the file gives the question.
    #[serde(skip)]
    pub id: Option<String>,
    /// The name of a file that comes with the question. No Searcher is given it.
    #[serde(skip)]
    pub attachment: Option<String>,
    /// Whether the file holds the question encrypted. Its text is then kept out of published results.
    #[serde(skip)]
    pub is_sealed: bool,
    pub question: String,
    /// Any one of these answers is right.
    pub answers: Vec<String>,
    /// The sources that the answer rests on, if they are known.
    pub gold_urls: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rubrics: Vec<Rubric>,
    /// A full answer states all of these sentences.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub facts: Vec<String>,
}

/// What each row must have besides its question.
#[derive(Clone, Copy, Default)]
pub struct RequiredFields {
    pub answers: bool,
    pub answers_or_rubrics: bool,
    /// The row must have something that an experiment can score against.
    pub scorable: bool,
    pub gold_urls: bool,
    pub facts: bool,
}

impl RequiredFields {
    fn first_unmet(self, question: &Question) -> Option<&'static str> {
        let is_ungradable = question.answers.is_empty() && question.rubrics.is_empty();
        if self.answers && question.answers.is_empty() {
            Some("it has no `answers`; only a reward and an `eval.score` by rubrics do without")
        } else if self.answers_or_rubrics && is_ungradable {
            Some("it has no `answers` for `sft.min_f1` to go by, and no `rubrics` to mark it as long-form")
        } else if self.scorable && is_ungradable {
            Some("it has no `answer` and no `rubrics` to be scored by")
        } else if self.gold_urls && question.gold_urls.is_empty() {
            Some("it has no `gold_urls`, which the gold teacher needs")
        } else if self.facts && question.facts.is_empty() {
            Some("it has no `facts`, which `eval.score` needs")
        } else {
            None
        }
    }
}

/// Reads a question file, and checks that `config` can research every question in it.
pub fn read(path: &Path, config: &ResearchConfig, needs: RequiredFields) -> Result<Vec<Question>, String> {
    let questions = rows::read(path, &fields::QUESTION_KEYS, |row| {
        let question = fields::parse_question(row)?;
        needs.first_unmet(&question).map_or(Ok(question), |problem| Err(problem.into()))
    })?;
    // Only the longest is checked, so that the context size which an error asks for is enough for all.
    let longest = questions.iter().zip(1..).max_by_key(|(it, _)| tokens::estimate(&it.question));
    if let Some((Question { question, .. }, number)) = longest {
        let unusable = |problem| format!("cannot use {}: question {number}: {problem}", path.display());
        config.check(question).map_err(unusable)?;
    }
    Ok(questions)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(needs: RequiredFields, text: impl AsRef<[u8]>) -> Result<Vec<Question>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path(), &ResearchConfig::default(), needs)
    }

    fn read_text(text: impl AsRef<[u8]>) -> Result<Vec<Question>, String> {
        read_with(RequiredFields { answers: true, ..RequiredFields::default() }, text)
    }

    #[test]
    fn common_field_names_are_read_and_a_bad_row_is_named_by_its_line() {
        let good = "\u{feff}{\"problem\": \" When? \", \"answer\": 1874, \"id\": 1}\r\n\n";
        let expected = Question {
            id: Some("1".into()),
            question: "When?".into(),
            answers: vec!["1874".into()],
            ..Question::default()
        };
        assert_eq!(read_text(good), Ok(vec![expected]));
        let needs_urls = RequiredFields { answers: true, gold_urls: true, ..RequiredFields::default() };
        assert!(read_with(needs_urls, good).unwrap_err().contains("line 1: it has no `gold_urls`"));
        for (row, problem) in [
            (&br#"{"question": "Who?"}"#[..], "it has no `answers`"),
            (br#"{"question": "Who?", "answers": [""]}"#, "`answers` must be"),
            (br#"{"question": 4, "answer": "Ann"}"#, "it has no text in `question`"),
            (br#"{"question": "Who?", "ans"#, "it is not one whole JSON object"),
            (b"{\"question\": \"Caf\xe9?\"}", "it is not UTF-8"),
        ] {
            let error = read_text([good.as_bytes(), row].concat()).unwrap_err();
            assert!(error.contains(&format!("line 3: {problem}")), "{error}");
        }
        assert!(read_text(b"\n").unwrap_err().ends_with("it is empty"));
    }

    #[test]
    fn the_shapes_of_trl_verl_squad_and_triviaqa_are_read() {
        let chat = r#"[{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]"#;
        for file in [
            format!(r#"{{"prompt": {chat}, "answer": ["Ann", "Anne"]}}"#),
            format!(r#"{{"prompt": {chat}, "reward_model": {{"ground_truth": {{"target": ["Ann", "Anne"]}}}}}}"#),
            r#"{"prompt": "Think. Who?", "extra_info": {"question": "Who?"}, "reward_model": {"ground_truth": ["Ann", "Anne"]}}"#.into(),
            r#"{"question": "Who?", "answers": {"text": ["Ann", "Ann", "Anne"], "answer_start": [1, 1, 9]}}"#.into(),
            r#"{"data": [{"paragraphs": [{"qas": [{"question": "Who?", "answers": [{"text": "Ann"}, {"text": "Anne"}]}]}]}]}"#.into(),
            r#"{"question": "Who?", "answer": {"value": "Ann", "aliases": ["Anne", "Ann"]}}"#.into(),
            r#"{"Data": [{"Question": "Who?", "Answer": {"Value": "Ann", "Aliases": ["Anne"]}}]}"#.into(),
        ] {
            let read = read_text(&file).unwrap().remove(0);
            assert_eq!((&*read.question, &*read.answers.join("|")), ("Who?", "Ann|Anne"), "{file}");
        }
    }

    #[test]
    fn a_workbook_is_read_and_a_bad_row_is_named() {
        let workbook = |last_answer: &str| {
            let text = |text: &str| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#);
            let rows = [text("Questions"), text("Question") + &text("Answer"), text("When?") + last_answer];
            let sheet = format!(
                "<worksheet><sheetData><row>{}</row></sheetData></worksheet>",
                rows.join("</row><row>")
            );
            let relation = |kind: &str, target: &str| {
                let kind =
                    format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
                format!(
                    r#"<Relationships><Relationship Id="a" Type="{kind}" Target="{target}"/></Relationships>"#
                )
            };
            let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
            for (name, xml) in [
                ("_rels/.rels", &*relation("officeDocument", "xl/workbook.xml")),
                ("xl/workbook.xml", r#"<workbook><sheets><sheet name="Quiz" r:id="a"/></sheets></workbook>"#),
                ("xl/_rels/workbook.xml.rels", &relation("worksheet", "worksheets/a.xml")),
                ("xl/worksheets/a.xml", &sheet),
            ] {
                archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
                std::io::Write::write_all(&mut archive, xml.as_bytes()).unwrap();
            }
            archive.finish().unwrap().into_inner()
        };
        assert_eq!(read_text(workbook("<c><v>1874</v></c>")).unwrap()[0].answers, ["1874"]);
        assert!(read_text(workbook("")).unwrap_err().contains("sheet Quiz, row 3: it has no `answers`"));
    }

    #[cfg(feature = "parquet")]
    #[test]
    fn a_parquet_file_is_read() {
        use parquet::data_type::ByteArrayType;
        let schema = "message row { required binary question (UTF8); required binary answer (UTF8); }";
        let schema = parquet::schema::parser::parse_message_type(schema).unwrap();
        let mut file =
            parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema.into(), Default::default())
                .unwrap();
        let mut group = file.next_row_group().unwrap();
        for text in ["Who?", "Zoë"] {
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&[text.into()], None, None).unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
        assert_eq!(read_text(file.into_inner().unwrap()).unwrap()[0].answers, ["Zoë"]);
    }

    #[test]
    fn of_several_questions_that_are_too_long_the_longest_is_named() {
        let rows = [1, 2000, 3000, 1000].map(|words| format!("{},Ann\n", "Who ".repeat(words)));
        let error = read_text(format!("question,answer\n{}", rows.concat())).unwrap_err();
        assert!(
            error.contains("question 3: ") && error.contains("raise the setting `context_tokens`"),
            "{error}"
        );
    }

    #[test]
    fn benchmark_files_are_read_without_conversion() {
        let tsv = "\u{feff}Question\tAnswer\r\nWho?\tZoë\r\n";
        let utf16 = Vec::from_iter(tsv.encode_utf16().flat_map(u16::to_le_bytes));
        let mill = ["https://en.wikipedia.org/wiki/Old_Mill"];
        let files: [(&[u8], &[&str]); 9] = [
            (b"metadata,problem,answer\n\"{'topic': 'Art', 'urls': ['https://en.wikipedia.org/wiki/Old_Mill']}\",Who?,Zo\xeb\n", &mill),
            ("{\"task_id\": \"a\", \"Question\": \"Who?\", \"Final answer\": \"Zoë\", \"file_name\": \"\"}".as_bytes(), &[]),
            ("\tPrompt\tAnswer\twiki_links\n0\tWho?\tZoë\t['https://en.wikipedia.org/wiki/Old_Mill']\n".as_bytes(), &mill),
            (r#"[{"question": "Who?", "answer": "Zoë", "supporting_facts": [["Old Mill", 0], ["Old Mill", 2]]}]"#.as_bytes(), &mill),
            (r#"{"data": [{"question": "Who?", "answer": "Zoë", "supporting_facts": {"title": ["Old Mill"]}}]}"#.as_bytes(), &mill),
            ("question,answer,urls,canary\nWho?,Zoë,https://en.wikipedia.org/wiki/Old_Mill,plain\n".as_bytes(), &mill),
            (b"problem,answer,canary\nLTkW0ewvwadAmkF/skATUo4fwyKmILiAOcF5B3U/zhtacVnO7C/Bpw==,ID66RQ==,bird\n", &[]),
            ("Questions of May;\n;\nQuestion;Answers\n;\nWho?;['Zoë']\n".as_bytes(), &[]),
            (&utf16, &[]),
        ];
        for (file, gold_urls) in files {
            let [read] = &read_text(file).unwrap()[..] else { panic!("{}", file.escape_ascii()) };
            assert_eq!((&*read.question, &read.answers[..]), ("Who?", &["Zoë".to_owned()][..]));
            assert_eq!(read.gold_urls, gold_urls);
        }
    }

    #[test]
    fn a_list_of_numbers_in_a_cell_is_several_answers() {
        for (file, expected) in [
            ("question,answer\nWhen?,\"[1874, 1875]\"", &["1874", "1875"][..]),
            ("question;answer\nWhen?;[1874, 'c. 1875', -2.50]", &["1874", "c. 1875", "-2.50"]),
            ("question;answer\nWhich interval?;['[2, 7]']", &["[2, 7]"]),
            ("question;answer\nHow many?;[1,000]", &["[1,000]"]),
            (r#"{"question": "When?", "answers": "[1874, 1875]"}"#, &["1874", "1875"]),
            (r#"{"question": "Which interval?", "answer": "[2, 7]"}"#, &["[2, 7]"]),
        ] {
            assert_eq!(read_text(file).unwrap()[0].answers, expected, "{file}");
        }
    }

    #[test]
    fn a_table_that_could_be_misread_is_refused_with_the_cause() {
        for (file, problem) in [
            ("question,answer\nWho, then?,Ann\n", "line 2: it has more cells than the header"),
            ("question,answer\nWho?,Ann\n\"Why?,So\nWhen?,1874\n", "line 3: a quotation mark"),
            ("question\tanswer\n\"Why?\tSo\nIs it 5\" long?\tNo\n", "line 2: a quotation mark"),
            ("question,answer,Answer\nWho?,Ann,Bo\n", "two columns are called `answer`"),
            ("question,answer\nWho?,#N/A\n", "line 2: `answer` is #N/A"),
            ("Who?,Ann\n", "a header that names one of question"),
            (
                "problem,answer,canary\nLTkW0ewvwadAmkF/skATUo4fwyKmILiAOcF5B3U/zhtacVnO7C/Bpw==,ID66RQ==,cat\n",
                "its `canary` does not decrypt it",
            ),
            ("PK\u{3}\u{4}", "save it as CSV"),
        ] {
            let error = read_text(file).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }

    #[test]
    fn rubrics_are_read_in_each_data_sets_own_form() {
        let rubrics = |text: &str| {
            let [question] = &read_with(RequiredFields::default(), text)?[..] else { panic!("{text}") };
            assert_eq!(question.question, "Why?");
            let rubrics = question.rubrics.iter().map(|it| format!("{} {}", it.weight, it.text));
            Ok::<_, String>(Vec::from_iter(rubrics).join(", "))
        };
        let tulu = r#"{"messages": [{"role": "user", "content": "Why?"}], "dataset": "general_rubric", "ground_truth": "{\"rubrics\": [{\"description\": \"A\", \"title\": \"T\", \"weight\": 3}, {\"description\": \"B\", \"weight\": -1}]}"}"#;
        let scholar = r#"[
            {"initial_prompt": "Why?", "metric_config": {"config": {"other_properties": [
                {"criterion": "A", "weight": 0.375, "evidence": []}, {"criterion": "B", "weight": 0.125}]}}}]"#;
        let bench = r#"{"prompt": "Why?", "dimension_weight": {"x": 0.75, "y": 0.25}, "criterions": {"x": [{"criterion": "A", "explanation": "a", "weight": 1}], "y": [{"criterion": "B", "weight": 1}]}}"#;
        let own = r#"{"question": "Why?", "rubrics": ["A", {"text": "B", "weight": -2}]}"#;
        assert_eq!(
            [tulu, scholar, bench, own].map(|text| rubrics(text).unwrap()),
            ["3 A, -1 B", "1.5 A, 0.5 B", "1.5 A: a, 0.5 B", "1 A, -2 B"]
        );
        for (text, problem) in [
            (own.replace("-2", "\"low\""), "line 1: the `weight` of item 2 of `rubrics`"),
            (scholar.replace("\"B\"", "\" \""), "item 1: item 2 of `other_properties` has no `text`"),
            (tulu.replace("]}\"", "\""), "`ground_truth` is not JSON"),
            ("PAR1\u{15}".into(), "Parquet"),
        ] {
            assert!(rubrics(&text).is_err_and(|error| error.contains(problem)), "{:?}", rubrics(&text));
        }
    }
}
