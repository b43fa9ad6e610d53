import json
import shutil

import pyarrow as pa
import pytest

from prep.core.errors import PrepError
from prep.stages.tokenize import Tokenize
from prep.text.tokenizers import load_tokenizer


@pytest.fixture
def bert(tmp_path):
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "play", "##ing", "it"]
    tokenizer = BertTokenizer({token: index for index, token in enumerate(tokens)}, do_lower_case=False)
    tokenizer(["it"], truncation=True, padding="max_length", max_length=3)  # both are then saved in tokenizer.json
    tokenizer.save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


@pytest.mark.parametrize("file", ["", "tokenizer.json"])
def test_adds_nothing_and_cuts_nothing(table, save, bert, file):
    outcome = Tokenize(vocab=bert / file).run(table(["playing it playing", "it", None]))
    assert outcome.columns["labels"].to_pylist() == [[5, 6, 7, 5, 6], [7], None]
    saved = load_tokenizer(save(outcome))
    assert (saved.tokens[6], saved.decode([5, 6, 7])) == ("##ing", "playing it")
    with pytest.raises(PrepError, match="case: lower"):
        Tokenize(vocab=bert / file).run(table(["PLAY IT"]))


def test_special_tokens_on_request(table, save, bert):
    outcome = Tokenize(vocab=bert, special_tokens=True).run(table(["it"]))
    assert outcome.columns["labels"].to_pylist() == [[2, 7, 3]]
    assert load_tokenizer(save(outcome)).count(pa.array(["it", None])).tolist() == [3, 0]


def test_the_files_do_not_depend_on_the_tokenizers_place(table, bert, tmp_path):
    moved = shutil.copytree(bert, tmp_path / "moved")
    assert Tokenize(vocab=bert).run(table(["it"])).files == Tokenize(vocab=moved).run(table(["it"])).files


def test_a_tokenizers_own_code_does_not_run(tmp_path):
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(PrepError, match="trust_remote_code: true"):
        load_tokenizer(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_its_vocabulary_is_refused(bert):
    (bert / "tokenizer.json").unlink()
    with pytest.raises(PrepError, match="has no vocabulary"):
        load_tokenizer(bert)


@pytest.mark.usefixtures("real_data")
@pytest.mark.parametrize("name", ["facebook/wav2vec2-base-960h", "openai/whisper-tiny", "google-t5/t5-small"])
def test_hub_names(table, save, name):
    from transformers import AutoTokenizer

    texts = ["HELLO IT'S ME", "GOOD"]
    outcome = Tokenize(vocab=name).run(table(test=texts))
    for source in (name, save(outcome)):
        expected = AutoTokenizer.from_pretrained(source)(texts, add_special_tokens=False).input_ids
        assert outcome.columns["labels"].to_pylist() == expected
