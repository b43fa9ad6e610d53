import subprocess
import sys

import jiwer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prep.text.error_rates import (
    Errors,
    align_words,
    character_errors,
    mixed_errors,
    mixed_tokens,
    normalize,
    word_errors,
)
from prep.text.words import jieba_words

SENTENCES = st.lists(st.sampled_from(["a", "an", "cat", "cut", "नमस्ते", "開"]), min_size=1, max_size=8).map(" ".join)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=4))
def test_rates_are_jiwers(pairs):
    said, heard = map(list, zip(*pairs, strict=True))
    assert sum(map(word_errors, said, heard), Errors()).rate == pytest.approx(jiwer.wer(said, heard))
    unspaced = [[text.replace(" ", "") for text in side] for side in (said, heard)]
    assert sum(map(character_errors, said, heard), Errors()).rate == pytest.approx(jiwer.cer(*unspaced))


@settings(max_examples=40, deadline=None)
@given(SENTENCES, SENTENCES)
def test_an_alignment_holds_both_texts_and_the_fewest_edits(said, heard):
    aligned = align_words(said, heard)
    assert [word.reference for word in aligned if word.kind != "insert"] == said.split()
    assert [word.hypothesis for word in aligned if word.kind != "delete"] == heard.split()
    assert all((word.kind == "equal") == (word.reference == word.hypothesis) for word in aligned)
    assert sum(word.kind != "equal" for word in aligned) == word_errors(said, heard).edits


def test_mixed_tokens_follow_ci_avsr():
    assert mixed_tokens("開GPS去") == ["開", "GPS", "去"]
    assert mixed_tokens("don't") == ["don", "'", "t"]
    assert mixed_errors("開 GPS 去機場", "開GBS去機") == Errors(2, 5)


@pytest.mark.parametrize("text", ["it's 3.5 km to the café", "नमस्ते ok 50%", "a1b2  x"])
def test_text_with_no_chinese_splits_as_jieba_would(text):
    pieces = jieba_words(text)
    assert mixed_tokens(text) == [token for piece in pieces for token in ([piece] if piece.isascii() else piece)]


def test_empty_sides():
    assert word_errors("a b", "") == Errors(2, 2)
    assert word_errors("", "a b").rate == 2
    assert word_errors("", "").rate == 0


def test_normalising_keeps_marks_and_apostrophes():
    assert normalize(["Don’t, STOP! <noise>", "किताब।", "e\u0301", None]) == ["don't stop", "किताब", "é", ""]
    assert normalize([]) == []


def test_no_torch_is_needed():
    code = "import sys, prep.text.error_rates as rates; rates.mixed_errors('a', 'b')"
    code += "; assert not {'torch', 'jieba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
