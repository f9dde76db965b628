//! The loss mask for each kind of template. `bench/sft_tokens.py` compares many more with `transformers`.

use corrobora_runtime::conversation::TurnRole::{Assistant, System, Tool, User};
use corrobora_runtime::model::Speaker;

use super::*;
use crate::Token;
use crate::tests::{copy_of, vocabulary};

const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const DATE: NaiveDate = NaiveDate::from_ymd_opt(2025, 3, 9).unwrap();

struct Model {
    vocabulary: Vocabulary,
    template: ChatTemplate,
}

/// Loads the tiny tokenizer, with this template and with these fields set in its files.
fn model(template: &str, changes: &[(&str, Value)]) -> Model {
    let folder = copy_of("qwen3");
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    for (file, fields) in changes {
        let path = folder.path().join(file);
        let mut json =
            std::fs::read(&path).map_or(Map::new(), |bytes| serde_json::from_slice(&bytes).unwrap());
        json.extend(fields.as_object().unwrap().clone());
        std::fs::write(path, json!(json).to_string()).unwrap();
    }
    let template = ChatTemplate::load(&TokenizerFiles::of_model(folder.path()), false).unwrap();
    Model { vocabulary: vocabulary(folder.path()), template }
}

impl Model {
    /// Returns each sequence's text. Scored text is «marked», and a special token is in {braces}.
    fn trained(&self, conversation: Conversation) -> String {
        let sequences =
            self.template.training_sequences(&self.vocabulary, &conversation, SpecialTokens::Tokens, DATE);
        let text = |tokens: &[Token]| {
            let piece = |token: &Token| {
                let special =
                    self.vocabulary.special_tokens.iter().find(|it| self.vocabulary.id(it) == Some(token.id));
                special.map_or_else(|| self.vocabulary.decode(&[token.id]), |it| format!("{{{it}}}"))
            };
            let text = String::from_iter(tokens.iter().map(piece));
            if tokens[0].choice.is_some() { format!("«{text}»") } else { text }
        };
        let marked =
            |tokens: &Vec<Token>| String::from_iter(tokens.chunk_by(|a, b| a.choice == b.choice).map(text));
        Vec::from_iter(sequences.unwrap().iter().map(marked)).join(" || ")
    }
}

/// Makes a conversation in which every assistant turn is trained on.
fn turns(turns: &[(corrobora_runtime::conversation::TurnRole, &str)]) -> Conversation {
    let turn = |&(role, text): &(_, &str)| Turn { weight: Some(1), ..Turn::new(role, text) };
    Conversation { messages: turns.iter().map(turn).collect(), ..Conversation::default() }
}

fn exchange(reply: &str) -> Conversation {
    turns(&[(User, "Q"), (Assistant, reply)])
}

#[test]
fn a_reply_ends_with_the_templates_token_and_not_with_eos() {
    let model = model(CHATML, &[("tokenizer_config.json", json!({"eos_token": "<s>"}))]);
    let trained = model.trained(exchange("A"));
    assert_eq!(trained, "{<|im_start|>}user\nQ{<|im_end|>}\n{<|im_start|>}assistant\n«A{<|im_end|>}»");
}

#[test]
fn a_tokenizers_leading_space_does_not_come_before_the_reply() {
    let spacing =
        json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true});
    let template = "{% for m in messages %}{{ m.role }}:\n{{ m.content }}{{ eos_token }}{% endfor %}\
        {% if add_generation_prompt %}assistant:\n{% endif %}";
    let model = model(template, &[("tokenizer.json", json!({"pre_tokenizer": spacing}))]);
    assert_eq!(model.trained(exchange("A")), " user:\nQ{<|im_end|>} assistant:\n«A{<|im_end|>}»");
}

#[test]
fn thinking_tags_are_tokens_and_the_tokens_that_frame_a_turn_stay_text() {
    let trained = model(CHATML, &[]).trained(exchange("<think>So.</think>A<|im_end|>"));
    assert!(trained.ends_with("«{<think>}So.{</think>}A<|im_end|>{<|im_end|>}»"), "{trained}");
}

#[test]
fn reasoning_is_learned_even_if_the_template_drops_it() {
    let template = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{{ eos_token }}{% endfor %}\
        {% if add_generation_prompt %}<think>\n{% endif %}";
    assert_eq!(model(template, &[]).trained(exchange("A")), "Q{<|im_end|>}«A{<|im_end|>}»");
    let reply = Turn { reasoning_content: "So.".into(), ..Turn::new(Assistant, "A") };
    let messages = vec![Turn::new(User, "Q"), reply];
    let trained = model(template, &[]).trained(Conversation { messages, ..Conversation::default() });
    assert_eq!(trained, "Q{<|im_end|>}{<think>}\n«So.\n{</think>}\n\nA{<|im_end|>}»");
}

#[test]
fn a_template_has_the_named_tokens_the_date_and_pythons_json() {
    let template = "{{ pad_token }}{{ sep_token }}{{ strftime_now('%d %B %Y') }}\
        {% for m in messages %}{%- generation -%} {{ {'b': [m.content, 1], 'a': none} | tojson }}{% endgeneration %}{{ eos_token }}{% endfor %}";
    let files = [
        ("tokenizer_config.json", json!({"pad_token": "<s>"})),
        ("special_tokens_map.json", json!({"sep_token": {"content": "<|im_start|>"}})),
    ];
    assert_eq!(
        model(template, &files).trained(exchange("<'&")),
        r#"{<s>}{<|im_start|>}09 March 2025{"b": ["Q", 1], "a": null}{<|im_end|>}«{"b": ["<'&", 1], "a": null}{<|im_end|>}»"#
    );
    let options = "{{ {'b': ['é'], 'a': {}} | tojson(indent=1, sort_keys=true, ensure_ascii=true) }}";
    let written = jinja::Template::compile(options).unwrap().render(&Map::new(), DATE).unwrap();
    assert_eq!(written, "{\n \"a\": {},\n \"b\": [\n  \"\\u00e9\"\n ]\n}");
}

#[test]
fn a_system_turn_that_the_template_refuses_or_drops_opens_the_users_turn() {
    for on_system in ["{{ raise_exception('no system turn') }}", ""] {
        let template = format!(
            "{{% for m in messages %}}{{% if m.role == 'system' %}}{on_system}{{% else %}}{{{{ m.content }}}}<s>{{% endif %}}{{% endfor %}}"
        );
        let model = model(&template, &[]);
        let trained = model.trained(turns(&[(System, "S"), (User, "Q"), (Assistant, "A")]));
        assert_eq!(trained, "S\n\nQ{<s>}«A{<s>}»");
        let messages = [Message::new(Speaker::System, "S"), Message::new(Speaker::User, "Q")];
        let prompt = model.template.prompt(&model.vocabulary, &messages, DATE).unwrap();
        assert_eq!(model.vocabulary.decode(&prompt.tokens), "S\n\nQ");
    }
}

#[test]
fn a_system_turn_that_only_the_prompt_shows_is_kept_and_so_is_the_replys_space() {
    let template = "{% for m in messages[1:] %}{% if m.role == 'user' %}[{{ messages[0].content if loop.last }}{{ m.content }}]\
        {% else %} {{ m.content }}<s>{% endif %}{% endfor %}";
    let trained = model(template, &[]).trained(turns(&[(System, "S"), (User, "Q"), (Assistant, "A")]));
    assert_eq!(trained, "[SQ]« A{<s>}»");
}

#[test]
fn replies_share_a_sequence_unless_the_template_rewrites_earlier_ones() {
    let mut conversation =
        turns(&[(User, "a"), (Assistant, "b"), (User, "c"), (Assistant, "d"), (User, "e"), (Assistant, "f")]);
    conversation.messages[3].weight = Some(0);
    let plain = "{% for m in messages %}{{ m.content }}<s>{% endfor %}";
    assert_eq!(model(plain, &[]).trained(conversation.clone()), "a{<s>}«b{<s>}»c{<s>}d{<s>}e{<s>}«f{<s>}»");
    let scoring_hash =
        plain.replace("{{ m.c", "{% if loop.last and m.role == 'assistant' %}!{% endif %}{{ m.c");
    let trained = model(&scoring_hash, &[]).trained(conversation);
    assert_eq!(trained, "a{<s>}«!b{<s>}» || a{<s>}b{<s>}c{<s>}d{<s>}e{<s>}«!f{<s>}»");
}

#[test]
fn tool_use_goes_through_the_template_or_else_is_written_as_text() {
    let mut conversation = turns(&[(User, "Q"), (Assistant, ""), (Tool, "R"), (Assistant, "A")]);
    conversation.tools = vec![json!({"name": "f"})];
    conversation.messages[1].tool_calls = vec![json!({"function": {"name": "f", "arguments": {"q": 1}}})];
    let native = "{{ tools | tojson }}{% for m in messages %}{{ m.content }}\
        {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}<s>{% endfor %}";
    let native = model(native, &[]);
    assert_eq!(native.trained(conversation.clone()), r#"[{"name": "f"}]Q{<s>}«{"q": 1}{<s>}»R{<s>}«A{<s>}»"#);

    let plain = model("{% for m in messages if m.role != 'tool' %}{{ m.content }}<s>{% endfor %}", &[]);
    assert_eq!(
        [&native, &plain].map(|it| it.template.capabilities.lacks_tool_use_of(&conversation)),
        [false, true]
    );
    assert_eq!(
        plain.trained(conversation),
        "<tools>\n{\"name\": \"f\"}\n</tools>{<s>}Q{<s>}«<tool_call>\n{\"name\": \"f\", \"arguments\": {\"q\": 1}}\n</tool_call>{<s>}»\
         <tool_response>\nR\n</tool_response>{<s>}«A{<s>}»"
    );
}
