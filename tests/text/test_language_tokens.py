"""Tokenizers that depend on the language, against Transformers' own told that language."""

import json

import pyarrow as pa
import pytest
import transformers
from tiny_whisper import mms_tokenizer, whisper_tokenizer

from prep.core.errors import PrepError
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer

TURKISH, HINDI, CANTONESE = "Merhaba dünya.", "नमस्ते दुनिया।", "你食咗飯未"


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return whisper_tokenizer(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def whisper_v3(tmp_path_factory):
    return whisper_tokenizer(tmp_path_factory.mktemp("v3"), cantonese=True)


def labels(stage, rows):
    stage.check(rows)
    return stage.run(rows).columns["labels"].to_pylist()


def theirs(folder, text, language, task="transcribe"):
    return transformers.AutoTokenizer.from_pretrained(folder, language=language, task=task)(text).input_ids


@pytest.mark.parametrize("options", [{}, {"language": "tr", "task": "transcribe"}, {"language": "Turkish"}])
def test_each_row_has_its_own_language_token(table, save, whisper, options):
    spelt = {"tr": "tr", "Hindi": "hi", "pt-BR": "pt", "zh-HK": "zh", "cmn-Hans-CN": "zh", "nb-NO": "no", "jv": "jw"}
    spelt |= {"fil-PH": "tl", "TR": "tr", "nn": "nn", "he": "he"}
    rows = table([TURKISH] * len(spelt), [None], lang=[*spelt, "xx"])
    outcome = Tokenize(vocab=whisper, special_tokens=True, options=options).run(rows)
    expected = [*(theirs(whisper, TURKISH, code) for code in spelt.values()), None]
    assert outcome.columns["labels"].to_pylist() == expected
    assert bool(outcome.notes) == bool(options)
    saved = load_tokenizer(save(outcome))
    assert saved.encode(rows["text"], rows["lang"]).to_pylist() == expected
    assert saved.count(rows["text"]).tolist() == [len(ids or []) for ids in expected]
    assert saved.decode(expected[1]) == TURKISH


def test_the_saved_files_do_not_depend_on_the_order_of_rows(table, whisper):
    stage = Tokenize(vocab=whisper, special_tokens=True)
    assert (
        stage.run(table(["a", "b"], lang=["tr", "hi"])).files == stage.run(table(["b", "a"], lang=["hi", "tr"])).files
    )


def test_one_language_is_saved_for_transformers_and_for_rows_without_any(table, save, whisper):
    folder = save(Tokenize(vocab=whisper, special_tokens=True).run(table([HINDI], lang=["hi-IN"])))
    assert transformers.AutoTokenizer.from_pretrained(folder)(HINDI).input_ids == theirs(whisper, HINDI, "hi")
    assert labels(Tokenize(vocab=folder), table(test=[HINDI])) == [theirs(whisper, HINDI, "hi")]
    assert labels(Tokenize(vocab=folder), table(test=[TURKISH], lang=["tr"])) == [theirs(whisper, TURKISH, "tr")]


def test_the_option_serves_rows_with_no_language_and_implies_special_tokens(table, whisper):
    stage = Tokenize(vocab=whisper, options={"language": "tr", "task": "translate"})
    expected = [theirs(whisper, "hello", code, "translate") for code in ("tr", "hi")]
    assert labels(stage, table(["hello"] * 2, lang=[None, "hi"])) == expected


def test_cantonese(table, whisper, whisper_v3):
    rows = table([CANTONESE] * 3, lang=["yue", "zh-HK", "yue-Hant-HK"])
    assert labels(Tokenize(vocab=whisper_v3, special_tokens=True), rows) == [theirs(whisper_v3, CANTONESE, "yue")] * 3
    with pytest.raises(PrepError, match=r"does not know the rows' language 'yue'.*language_codes: \{yue: zh\}"):
        labels(Tokenize(vocab=whisper, special_tokens=True), rows)
    for mended in ({"language_codes": {"yue": "zh"}, "special_tokens": True}, {"options": {"language": "zh"}}):
        assert labels(Tokenize(vocab=whisper, **mended), rows) == [theirs(whisper, CANTONESE, "zh")] * 3


@pytest.mark.parametrize(
    ("options", "languages", "message"),
    [
        ({"langauge": "tr"}, ["hi"], "no option 'langauge'. Did you mean 'language'"),
        ({"truncation": True}, ["hi"], "no option 'truncation'"),
        ({"task": "transcibe"}, ["hi"], "Did you mean 'transcribe'"),
        ({"language": "yue"}, None, "does not know the language 'yue'"),
        ({"language": "tr"}, ["hi"], "given as 'tr', and the rows' `lang` is 'hi'"),
        ({"language": "tr"}, None, "given as 'tr', and the transcripts are in Devanagari"),
        ({}, ["rw"], "does not know the rows' language 'rw'"),
        ({}, ["Elvish"], "does not know the rows' language 'Elvish'"),
        ({}, None, "rows have no `lang`"),
        ({}, ["hi", None], "some rows have no `lang`"),
    ],
)
def test_mistakes_are_refused(table, whisper, options, languages, message):
    rows = table([HINDI] * len(languages), lang=languages) if languages else table([HINDI])
    with pytest.raises(PrepError, match=message):
        labels(Tokenize(vocab=whisper, special_tokens=True, options=options), rows)


@pytest.mark.parametrize("special_tokens", [True, False])
def test_a_multilingual_tokenizer_gets_no_ids_past_its_vocabulary(table, whisper, special_tokens):
    stage = Tokenize(languages={code: {"vocab": whisper, "special_tokens": special_tokens} for code in ("tr", "hi")})
    with pytest.raises(PrepError, match="past the vocabulary"):
        stage.check(table([TURKISH, HINDI], lang=["tr", "hi"]))


def test_english_whisper_has_no_language_token_and_takes_no_other_language(table, tmp_path):
    folder = whisper_tokenizer(tmp_path, english_only=True)
    stage = Tokenize(vocab=folder, options={"language": "english", "task": "transcribe"})
    assert labels(stage, table(["hi"], lang=["en-GB"])) == [theirs(folder, "hi", None, None)]
    for rows in (table([TURKISH], lang=["tr"]), table([HINDI])):
        with pytest.raises(PrepError, match="knows only English"):
            stage.run(rows)


def _nllb(folder, codes):
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "▁", "a", "b"]
    vocab = {token: index for index, token in enumerate(tokens)}
    return transformers.NllbTokenizer(vocab, [], extra_special_tokens=["eng_Latn", "zho_Hans", *codes])


def _seamless(folder, codes):
    vocab = {token: index for index, token in enumerate(["<pad>", "<unk>", "<s>", "</s>", "▁", "a", "b"])}
    tokens = [f"__{code}__" for code in ("eng", "fra", "cmn", *codes)]
    return transformers.SeamlessM4TTokenizer(vocab, [], additional_special_tokens=tokens)


def _mbart(folder, codes):
    return transformers.MBart50Tokenizer([("<unk>", 0.0), ("<s>", 0.0), ("</s>", 0.0), *((c, -1.0) for c in "▁ab")])


def _m2m(folder, codes):
    pieces = Tokenize(type="sentencepiece").build(pa.array(["a b"]), pa.array(["a b"]))
    (folder / "pieces").write_bytes(pieces.files()["tokenizer.model"])
    (folder / "ids").write_text(json.dumps({token: index for index, token in enumerate(pieces.tokens)}))
    return transformers.M2M100Tokenizer(str(folder / "ids"), str(folder / "pieces"))


@pytest.mark.parametrize(
    ("make", "codes"),
    [
        (_nllb, ["tur_Latn", "hin_Deva", "zho_Hant"]),
        (_seamless, ["tur", "hin", "cmn_Hant"]),
        (_mbart, ["tr_TR", "hi_IN", "zh_CN"]),
        (_m2m, ["tr", "hi", "zh"]),
    ],
)
def test_translation_tokenizers_give_each_row_its_language_as_a_target(table, save, tmp_path, make, codes):
    folder = tmp_path / "saved"
    make(tmp_path, codes).save_pretrained(folder)
    rows = table(["a b"] * 3, lang=["tr", "Hindi", "zh-TW"])
    loaded = (transformers.AutoTokenizer.from_pretrained(folder, tgt_lang=code) for code in codes)
    expected = [tokenizer(text_target="a b").input_ids for tokenizer in loaded]
    assert len(set(map(tuple, expected))) == 3
    outcome = Tokenize(vocab=folder, special_tokens=True).run(rows)
    assert outcome.columns["labels"].to_pylist() == expected
    assert load_tokenizer(save(outcome)).encode(rows["text"], rows["lang"]).to_pylist() == expected
    assert labels(Tokenize(vocab=folder, options={"tgt_lang": codes[0]}), table(["a b"])) == expected[:1]
    with pytest.raises(PrepError, match="rows have no `lang`"):
        labels(Tokenize(vocab=folder, special_tokens=True), table(["a b"]))
    with pytest.raises(PrepError, match="does not know the language 'qqq'"):
        labels(Tokenize(vocab=folder, options={"src_lang": "qqq"}), rows)


@pytest.mark.parametrize("kind", [None, "huggingface"])
def test_mms_takes_the_vocabulary_of_the_rows_language(table, save, tmp_path, kind):
    reference = mms_tokenizer(tmp_path)
    reference.set_target_lang("tur")
    expected = [reference("şü ağaç").input_ids]
    outcome = Tokenize(vocab=tmp_path, type=kind).run(table(["şü ağaç"], lang=["tr"]))
    assert outcome.columns["labels"].to_pylist() == expected
    assert transformers.AutoTokenizer.from_pretrained(save(outcome))(["şü ağaç"]).input_ids == expected
    assert labels(Tokenize(vocab=tmp_path, type=kind, options={"target_lang": "tur"}), table(["şü ağaç"])) == expected
    with pytest.raises(PrepError, match="target_lang: CODE"):
        labels(Tokenize(vocab=tmp_path, type=kind), table(["şü ağaç"]))
    mixed = table(["şü", "कख"], lang=["tr", "hi"])
    with pytest.raises(PrepError, match=r"languages: \{hin: .*tur: "):
        labels(Tokenize(vocab=tmp_path, type=kind), mixed)
    stage = Tokenize(languages={code: {"vocab": tmp_path, "type": kind} for code in ("hin", "tur")})
    assert labels(stage, mixed) == [[9 + 9, 9 + 10], [5, 6]]


def test_the_keys_of_languages_match_any_spelling(table):
    stage = Tokenize(languages={"pt-BR": None, "pt": None, "hi": None})
    rows = table(["a"] * 5, lang=["pt_br", "Portuguese", "pt-PT", "hin", "HI-in"])
    assert labels(stage, rows) == [[3], [7], [7], [11], [11]]


def test_no_secret_is_saved_and_none_changes_the_files(table, whisper):
    rows, secret = table(["a"], lang=["tr"]), "hf_" + "x1" * 17
    plain = Tokenize(vocab=whisper, special_tokens=True).run(rows).files
    for options in ({"token": secret}, {"use_auth_token": secret}, {"proxies": {"https": f"http://me:{secret}@proxy"}}):
        assert Tokenize(vocab=whisper, special_tokens=True, options=options).run(rows).files == plain


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-tiny.en"])
def test_published_whisper(table, name):
    texts, languages = (["Hello."], ["en"]) if name.endswith(".en") else ([TURKISH, HINDI], ["tr", "hi"])
    prefixes = [{} if name.endswith(".en") else {"language": code, "task": "transcribe"} for code in languages]
    processors = (transformers.WhisperProcessor.from_pretrained(name, **prefix) for prefix in prefixes)
    expected = [processor(text=text).input_ids for processor, text in zip(processors, texts, strict=True)]
    assert labels(Tokenize(vocab=name, special_tokens=True), table(texts, lang=languages)) == expected


def test_a_secret_that_a_folder_already_holds_is_not_passed_on(table, whisper, tmp_path):
    secret = "hf_" + "x1" * 17
    transformers.AutoTokenizer.from_pretrained(whisper, use_auth_token=secret).save_pretrained(tmp_path)
    assert secret in (tmp_path / "tokenizer_config.json").read_text()
    files = Tokenize(vocab=tmp_path).run(table(["a"])).files
    assert [name for name, content in files.items() if secret.encode() in content] == []
