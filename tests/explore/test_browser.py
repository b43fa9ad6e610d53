import json

import yaml
from corpora import rejected, write_clips, write_pipeline
from explore.reviewed import HOSTILE, TEXTS, lines_of, serving, write_corpus

import prep
from prep.store.versions import Version

PLAYED = "document.querySelectorAll('.player audio')[{}]?.currentTime > 0"


def wait_for_text(browser, selector, text):
    browser.wait(f"document.querySelector({selector!r})?.textContent.includes({json.dumps(text)})")


def test_finding_and_playing(browser, unchanged):
    with serving(unchanged) as address:
        browser.open(address)
        wait_for_text(browser, "#count", "63 rows")
        assert HOSTILE in browser.texts("#rows td.text")

        browser.click('[data-column="row.status"] .category:nth-of-type(2)')
        wait_for_text(browser, "#count", "2 rows")
        browser.press("Space")
        browser.wait(PLAYED.format(0))
        assert browser.texts(".player .transcript") == [TEXTS[7]]
        browser.click("#chips button")

        browser.press("/")
        browser.type("BROWN")
        wait_for_text(browser, "#count", "1 row ")
        browser.click("#rows tbody tr")
        browser.wait("document.querySelectorAll('.timeline img')[1]?.naturalWidth")
        shared = browser.evaluate("location.href")
        assert all(request.startswith(address.partition("?")[0]) for request in browser.requests())
        assert (browser.problems(), browser.evaluate("window.broken")) == ([], None)

        browser.open(shared, width=390)
        browser.wait("document.querySelectorAll('.player audio').length == 2")
        assert browser.texts(".player .who code") == ["clip0", "copy"]
        assert browser.evaluate("document.querySelector('#search').value") == "BROWN"
        assert browser.evaluate("document.documentElement.scrollWidth") <= 390
        browser.press("p")
        browser.wait(PLAYED.format(1))
        browser.click(".words button:nth-child(4)")
        browser.wait("document.querySelector('.player audio').played.length")
        assert browser.evaluate("document.querySelector('.player audio').played.start(0)") > 0.25
        assert browser.problems() == []


def test_correcting_undoing_and_a_rerun(browser, tmp_path):
    pipeline = write_corpus(tmp_path, 9)
    with serving(pipeline) as address:
        browser.open(address)
        wait_for_text(browser, "#count", "12 rows")
        browser.press("Down", "k", "e")
        browser.wait("document.activeElement.matches('textarea')")
        browser.press("Control+a")
        browser.type("The lazy dog, undo and keep.")
        browser.evaluate("document.querySelector('#rows tbody tr').click()")
        wait_for_text(browser, "#notice", "Save or cancel")
        browser.press("Enter")
        browser.wait("document.querySelector('#editor').hidden")
        browser.press("Down", "d", "d", "u")
        wait_for_text(browser, "#saved", "Undone: clip3")
        browser.wait("document.querySelector('#corrections h3').textContent == 'Decisions on 3 rows'")
        assert browser.texts("#rows .pill:not(.note)") == ["keep", "edited", "drop"]

        # An editor decides on the open row, and the page must not overrule that unseen.
        with open(tmp_path / "corrections.jsonl", "a") as file:
            file.write('{"id": "clip3", "text": "by hand"}\n')
        browser.press("d")
        wait_for_text(browser, "#notice", "Not saved")
        wait_for_text(browser, ".player", "by hand")
        (line,) = browser.texts("#line")
    assert lines_of(tmp_path / "corrections.jsonl")[1]["was"] == TEXTS[1]

    settings = json.loads(pipeline.read_text())
    pipeline.write_text(json.dumps(settings | {"stages": yaml.safe_load(line) + settings["stages"]}))
    result = prep.run(pipeline, workers=0)
    assert (result.decoded["audio"], list(rejected(result))) == (0, ["clip2", "clip7", "clip8"])
    texts = Version.open(result.path).rows("train")["text"].to_pylist()
    assert texts[:3] == [TEXTS[0], "The lazy dog, undo and keep.", "by hand"]


def test_a_transcript_with_windows_line_ends_is_not_edited_by_opening_it(browser, tmp_path):
    rows = [row | {"text": "one\r\ntwo"} for row in write_clips(tmp_path, 2)]
    pipeline = write_pipeline(tmp_path, {"train": rows}, ["load_audio"])
    prep.run(pipeline, workers=0)
    with serving(pipeline) as address:
        browser.open(address)
        wait_for_text(browser, "#count", "2 rows")
        browser.press("Down", "e")
        browser.wait("document.activeElement.matches('textarea')")
        browser.press("Enter")
        browser.wait("document.querySelector('#editor').hidden")
    assert lines_of(tmp_path / "corrections.jsonl") == []
