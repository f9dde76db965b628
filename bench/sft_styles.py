"""The tokenizers, chat templates, weight files and SFT examples that `sft_parity.py` tries."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

CHATML = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
INSTRUCTIONS = """{{ bos_token }}{% for message in messages %}
{% if message.role == 'assistant' %}{{ ' ' + message.content.strip() + ' ' + eos_token }}
{%- else %}{{ '[INST] ' + message.content + ' [/INST]' }}{% endif %}{% endfor %}"""
NAMED_TURNS = """{% for message in messages %}{{ message.role | title }}:
{{ message.content }}{{ eos_token }}
{% endfor %}{% if add_generation_prompt %}Assistant:
{% endif %}"""
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}" + CHATML
CLOSED_BY_EOS = CHATML + "{% if not add_generation_prompt %}{{ eos_token }}{% endif %}"
NAMED_TOKENS = "{{ pad_token }}" + CHATML.replace("<|im_end|>", "{{ sep_token }}")
DATED = "{{ strftime_now('%A %-d %b %Y') }}\n" + CHATML
TAGGED = CHATML.replace(
    "{{ message.content }}<|im_end|>",
    "{% if message.role == 'assistant' %}{% generation -%} {{ message.content }}<|im_end|>{%- endgeneration %}"
    "{% else %}{{ message.content }}<|im_end|>{% endif %}{{ '' }}",
)
REASONING = CHATML.replace(
    "{{ message.content }}",
    "{% if message.reasoning_content %}<think>\n{{ message.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ message.content }}",
)
TOOL_USE = "{% for tool in tools or [] %}{{ tool | tojson(indent=2) }}\n{% endfor %}" + CHATML.replace(
    "{{ message.content }}",
    "{{ message.content }}{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}",
)


def turn(role: str, content: str | None, **others: object) -> Json:
    return {"role": role, "content": content, **others}


SYSTEM = turn("system", "Answer in a few words.")
QUESTION = turn("user", "Who built the mill at Cầu Long <Biên> & when?")
REPLY = turn("assistant", "Ada Keel's firm built it in 1874.")
FOLLOW_UP = [turn("user", "And who sold it?"), turn("assistant", "Her son did.")]
THINKING = turn("assistant", "<think>\nThe mill is Keel's.\n</think>\n\nAda Keel built it.")
PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"], "strict": True}
TOOL = {"type": "function", "function": {"name": "search", "description": "Keel's <é>", "parameters": PARAMETERS}}
CALL = {"type": "function", "function": {"name": "search", "arguments": {"query": "mill & <Keel's>", "limit": 2}}}
CALLING = [QUESTION, turn("assistant", None, tool_calls=[CALL]), turn("tool", "Keel, 1874"), REPLY]


@dataclass
class Style:
    name: str
    # This is a kind that `sft_parity.py` builds, or a model on Hugging Face, which brings its own template.
    tokenizer: str = "byte-level"
    template: str = CHATML
    end_of_turn: str = "<|im_end|>"
    # These are fields of `tokenizer_config.json`, and of `special_tokens_map.json`.
    settings: Json = field(default_factory=dict)
    token_map: Json = field(default_factory=dict)
    weights: str = "tied"
    # `transformers` is given these messages and template variables.
    messages: list[Json] = field(default_factory=lambda: [SYSTEM, QUESTION, REPLY])
    variables: Json = field(default_factory=dict)
    # If this is set, Corrobora is given this row instead of the messages.
    row: Json | None = None


PIECES: Json = {"template": INSTRUCTIONS, "end_of_turn": "</s>"}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
SMOLLM2, SMOLLM3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"
SHAREGPT = [{"from": who, "value": it["content"]} for who, it in [("human", QUESTION), ("gpt", REPLY)]]
STYLES = [
    Style("ChatML"),
    Style("add_prefix_space", "byte-level with a space", NAMED_TURNS, "</s>"),
    Style("SentencePiece, Metaspace", "metaspace", **PIECES),
    Style("SentencePiece, turns on lines", "metaspace", NAMED_TURNS, "</s>"),
    Style("SentencePiece, a normalizer", "prepending", **PIECES),
    Style("LlamaTokenizer", "prepending", settings=LLAMA),
    Style("LlamaTokenizer, legacy", "metaspace", settings={**LLAMA, "legacy": True}),
    Style("LlamaTokenizer, no space", "prepending", NAMED_TURNS, "</s>", {**LLAMA, "add_prefix_space": False}),
    Style("eos_token after the last turn", template=CLOSED_BY_EOS),
    Style(
        "no system turn",
        template=NO_SYSTEM,
        messages=[turn("user", f"{SYSTEM['content']}\n\n{QUESTION['content']}"), REPLY],
        row={"messages": [SYSTEM, QUESTION, REPLY]},
    ),
    Style("named tokens", template=NAMED_TOKENS, settings={"pad_token": "<unk>", "sep_token": "<|im_end|>"}),
    Style(
        "special_tokens_map.json",
        template=NAMED_TOKENS,
        token_map={"pad_token": "<s>", "sep_token": {"content": "<|im_end|>"}},
    ),
    Style("strftime_now", template=DATED),
    Style("generation tags, two replies", template=TAGGED, messages=[QUESTION, REPLY, *FOLLOW_UP]),
    Style("weight 0", messages=[QUESTION, {**REPLY, "weight": 0}, *FOLLOW_UP]),
    Style("<think> in the reply", messages=[QUESTION, THINKING]),
    Style("reasoning_content", template=REASONING, messages=[QUESTION, {**REPLY, "reasoning_content": "So it is."}]),
    Style("tool calls and tojson", template=TOOL_USE, messages=CALLING, variables={"tools": [TOOL]}),
    Style("ShareGPT", messages=[QUESTION, REPLY], row={"conversations": SHAREGPT}),
    Style("Alpaca", messages=[QUESTION, REPLY], row={"instruction": QUESTION["content"], "output": REPLY["content"]}),
    Style("tied, with another lm_head", weights="another head"),
    Style("tied, with only lm_head", weights="only a head"),
    Style("_orig_mod.", weights="compiled"),
    Style("an adapter's template", template=NAMED_TURNS, end_of_turn="</s>", weights="adapter"),
    Style("SmolLM2", SMOLLM2, messages=[QUESTION, REPLY, *FOLLOW_UP]),
    Style("SmolLM3", SMOLLM3, messages=[SYSTEM, QUESTION, REPLY, *FOLLOW_UP], variables={"enable_thinking": False}),
    Style("SmolLM3, thinking", SMOLLM3, messages=[QUESTION, THINKING]),
    Style("SmolLM3, tools", SMOLLM3, variables={"enable_thinking": False, "tools": [TOOL]}),
]
