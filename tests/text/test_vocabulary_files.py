import json

import pyarrow as pa
import pytest

from prep.core.errors import PrepError
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer


def encode(tokenizer, text):
    return tokenizer.encode(pa.array([text]))[0].as_py()


@pytest.mark.parametrize(
    ("name", "content", "text", "ids"),
    [
        ("dict.ltr.txt", "| 9\nE 5\nH 2\n", "HE E?", [6, 5, 4, 5, 3]),
        ("dict.km.txt", "".join(f"{unit} {unit}\n" for unit in range(20)), "0 19", [4, 23]),
        ("dict.wrd.txt", "THE 9\nCAT 5\n", "THE CAT SAT", [4, 5, 3]),
        ("tokens.txt", "<blk> 0\n<unk> 1\nb 3\na 2\n▁ 4\n", "a bc", [2, 4, 3, 1]),
        ("units.txt", "<unk> 1\n<space> 2\na 3\n", "a b", [3, 2, 1]),
        ("list.txt", "[PAD]\n[UNK]\n|\na\n\u3000\n", "a \u3000b", [3, 2, 4, 1]),
        ("letters.json", '{"b": "1", "a": 0, " ": 2.0}', "a bc", [0, 2, 1, 3]),
    ],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", " \r\r")])
def test_reads(tmp_path, name, content, text, ids, encoding, newline):
    (tmp_path / name).write_bytes(content.replace("\n", newline).encode(encoding))
    assert encode(load_tokenizer(tmp_path / name), text) == ids


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("dict.txt", b"a 1\nb\n", "line 2: expected a token and a number"),
        ("dict.txt", b"a 1\n\na 1\n", "line 3: the token 'a' is listed twice"),
        ("dict.txt", b"caf\xe9 1\n", "not UTF-8"),
        ("dict.txt", b"", "holds no tokens"),
        ("tokens.txt", b"a 0\nb 1\n", "could be ids or fairseq's counts"),
        ("vocab.txt", b"[UNK]\nthe\n##ing\n", "sub-word pieces"),
        ("vocab.json", b'{"a": 0,\n"b"}', "line 2: not valid JSON"),
        ("vocab.json", b'{"a": 0, "b": 2}', "no gap or repeat"),
        ("vocab.json", b'{"a": "x"}', "whole number"),
        ("vocab.json", b'["a"]', "JSON object"),
        ("pieces.model", b"junk", "not a SentencePiece model"),
        ("pieces.model", b"", "not a SentencePiece model"),
    ],
)
def test_refuses(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PrepError, match=message):
        load_tokenizer(tmp_path / name)


def test_a_folder_that_transformers_saved(tmp_path):
    from transformers import Wav2Vec2CTCTokenizer

    (tmp_path / "vocab.json").write_text(json.dumps({"_": 0, "A": 1, "B": 2, "?": 3, "#": 4}))
    theirs = Wav2Vec2CTCTokenizer(
        tmp_path / "vocab.json", unk_token="?", pad_token="#", word_delimiter_token="_", do_lower_case=True
    )
    theirs.add_tokens(["Ü"])
    theirs.save_pretrained(tmp_path)
    ours = load_tokenizer(tmp_path)
    assert encode(ours, "ab Ü c") == theirs("ab Ü c").input_ids
    assert (len(ours.tokens), ours.pad_id) == (len(theirs), 4)


def test_fairseqs_own_letter_labels(real_data, table):
    folder = real_data / "fairseq/LibriSpeech/asr"
    symbols = [line.split()[0] for line in (folder / "dict.ltr.txt").read_text().splitlines()]
    lines = [line.split() for line in (folder / "train_sample100.ltr").read_text().splitlines()]
    rows = table(["".join(line).replace("|", " ").strip() for line in lines])
    outcome = Tokenize(vocab=folder / "dict.ltr.txt", trailing_delimiter=True).run(rows)
    assert outcome.columns["labels"].to_pylist() == [[symbols.index(symbol) + 4 for symbol in line] for line in lines]


def test_extending_never_adds_the_whole_alphabet_again_in_another_case(tmp_path, table):
    (tmp_path / "dict.ltr.txt").write_text("| 9\nE 5\nH 2\n")
    stage = Tokenize(vocab=tmp_path / "dict.ltr.txt", extend="corpus")
    with pytest.raises(PrepError, match="case: upper"):
        stage.run(table(["he", "eh x"]))
    assert stage.run(table(["He"])).columns["labels"].to_pylist() == [[6, 7]]


def test_a_version_stands_for_its_tokenizer(table, save):
    version = save(Tokenize().run(table(["ab"]))).parent
    assert Tokenize(vocab=version).run(table(test=["ba"])).columns["labels"].to_pylist() == [[4, 3]]
