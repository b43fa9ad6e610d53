"""With `-t char`, a length is that of the prompted text, which each test writes out."""

import pytest

from prep.core.errors import PrepError


@pytest.fixture
def lengths(buckets):
    """With enough bins, the bins are the distinct lengths."""
    return lambda *arguments: buckets(*arguments, "-s", 2, *([] if "-t" in arguments else ["-t", "char"]))["bins"]


@pytest.fixture
def conversation(write):
    def config(*dialogs):
        def turn(role, value):
            audio = {"type": "audio", "value": "a.wav", "duration": value}
            return {"from": role} | ({"type": "text", "value": value} if isinstance(value, str) else audio)

        write("c.jsonl", [{"id": "x", "conversations": [turn(*part) for part in dialog]} for dialog in dialogs])
        return write("c.yaml", "- {type: multimodal_conversation, manifest_filepath: c.jsonl}")

    return config


@pytest.mark.parametrize(
    ("name", "context", "answer"),
    [
        ("plain", "Say @", "hi"),
        ("qwen", "<|im_start|>user\nSay @<|im_end|>\n", "<|im_start|>assistant\nhi<|im_end|>\n"),
        (
            "llama3",
            "<|begin_of_text|><|start_header_id|>user<|end_header_id|>\n\nSay @<|eot_id|>",
            "<|start_header_id|>assistant<|end_header_id|>\n\nhi<|eot_id|>",
        ),
        (
            "nemotron-nano-v3",
            "<|im_start|>system\n<|im_end|>\n<|im_start|>user\nSay @<|im_end|>\n",
            "<|im_start|>assistant\n<think></think>hi<|im_end|>\n",
        ),
        ("nemotron-h", "\n<SPECIAL_11>User\nSay @", "\n<SPECIAL_11>Assistant\nhi"),
    ],
)
def test_a_conversation_is_its_text_plus_its_audio(lengths, conversation, manifest, write, name, context, answer):
    expected = [[len(context) - 1 + 10, len(answer)]]
    config = conversation([("User", "Say"), ("User", 0.8), ("Assistant", "hi")])
    assert lengths(config, "-f", name, "--audio-locator-tag", "<|audio|>") == expected
    manifest([0.8], [2])
    config = write("l.yaml", "- {type: lhotse_as_conversation, manifest_filepath: m.jsonl, tags: {context: Say}}")
    assert lengths(config, "-f", name) == expected


def test_nemotron_keeps_reasoning_in_the_answer_alone(lengths, conversation):
    thought = "<think>so</think> a"
    config = conversation(
        [("System", "s"), ("User", "u"), ("Assistant", thought), ("User", "v"), ("Assistant", thought)]
    )
    turn = "<|im_start|>{}\n{}<|im_end|>\n".format
    context = turn("system", "s") + turn("user", "u") + turn("assistant", "<think></think>a") + turn("user", "v")
    assert lengths(config, "-f", "nemotron-nano-v3") == [[len(context), len(turn("assistant", thought))]]
    with pytest.raises(PrepError, match=r"c\.jsonl:1: .*no 'system' turn"):
        lengths(config, "-f", "qwen")


def test_conversations_of_several_shapes_and_their_filters(buckets, lengths, conversation):
    config = conversation(
        [("User", 0.8), ("Assistant", "abc")],
        [("User", "ab"), ("Assistant", 1.6)],
        [("User", 0.8), ("Assistant", "a"), ("User", 2.4), ("Assistant", "b")],
        [("User", "abcde"), ("Assistant", "a")],
    )
    assert lengths(config) == [[2, 20], [5, 1], [10, 3], [41, 1]]
    assert lengths(config, "--max_duration", 3) == [[2, 20], [5, 1], [10, 3]]
    assert lengths(config, "--max_tpt", 1) == [[2, 20], [5, 1], [41, 1]]  # Audio counts as one token here.
    assert buckets(config, "-t", "char", "-m")["bins"] == [6, 13, 22, 42]


def test_an_audio_rows_output_is_its_whole_prompted_sequence(lengths, manifest):
    assert lengths(manifest([0.8], [7]), "-f", "canary") == [[10, 5 + 7 + 1]]
    assert lengths(manifest([0.8], [7], decodercontext="abc"), "-f", "canary2") == [[10, 9 + 3 + 7 + 1]]
    slots = "[{'role':'user','slots':{'message':'Write'}}]"
    assert lengths(manifest([0.8], [7]), "-f", "plain", "-p", slots) == [[10, 12]]
    assert lengths(manifest([0.8], [7], context="Go"), "-f", "plain", "-p", slots) == [[10, 9]]
    text = "<SPECIAL_10>System\n\n<SPECIAL_11>User\n\n<SPECIAL_11>Assistant\naa"
    assert lengths(manifest([0.8], [2]), "-f", "nemotron-h") == [[10, len(text)]]


def test_audio_text_and_pairs_share_one_axis(buckets, lengths, manifest, write):
    manifest([0.8], [7])
    for name, text in {"lines.txt": "abc\r\n", "s.txt": " ab \n", "t.txt": "abcde\n", "q.txt": "Why\n"}.items():
        write(name, text)
    config = write(
        "mix.yaml",
        "- {type: nemo, manifest_filepath: m.jsonl}\n- {type: txt, paths: lines.txt}\n"
        "- {type: txt_pair, source_paths: s.txt, target_paths: t.txt, questions_path: q.txt}\n",
    )
    assert lengths(config) == [[0, 4], [len("Why ab"), 5], [10, 7]]
    assert buckets(config, "-t", "char")["lhotse"] is None
    assert buckets(config, "-t", "char", "--unit", "seconds")["rejected"] == {"not_audio": 2}
    write("t.txt", "a\nb\n")
    with pytest.raises(PrepError, match="different numbers of lines"):
        lengths(config)


def test_each_language_has_its_tokenizer(lengths, write, tmp_path):
    import sentencepiece

    for name, kind in (("letters", "char"), ("words", "word")):
        options = {"model_type": kind, "vocab_size": 20, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["ab cd"] * 9), model_prefix=str(tmp_path / name), **options
        )
    rows = [{"duration": 0.8, "answer": "ab cd", "to": "en"}, {"duration": 1.6, "answer": "ab cd", "to": "de"}]
    flags = ["-t", "letters.model", "words.model", "-a", "en", "de", "--text-field", "answer", "--lang-field", "to"]
    assert lengths(write("m.jsonl", rows), *flags) == [[10, 6], [20, 2]]
    write("s.txt", "ab cd\n")
    pair = "- {type: txt_pair, source_paths: s.txt, target_paths: s.txt, source_language: en, target_language: de}"
    assert lengths(write("p.yaml", pair), *flags) == [[6, 2]]


def test_a_chat_template_agrees_with_transformers(lengths, conversation, real_data):
    from transformers import AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|audio|>"]})
    turns = [{"role": "user", "content": "Repeat: <|audio|> now"}, {"role": "assistant", "content": "Good morning."}]
    context, total = (len(tokenizer.apply_chat_template(part)["input_ids"]) for part in (turns[:1], turns))
    config = conversation([("User", "Repeat:"), ("User", 0.8), ("User", "now"), ("Assistant", "Good morning.")])
    assert lengths(config, "-t", name, "-f", "chat-template") == [[context + 9, total - context]]
