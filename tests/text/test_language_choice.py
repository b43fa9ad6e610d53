"""Which of a model's codes a row gets."""

from prep.text.languages.choice import LanguageChoice


def test_a_stand_in_for_one_script_or_region_leaves_the_others():
    codes = ["srp_Cyrl", "hrv_Latn", "zho_Hans", "zho_Hant", "yue_Hant", "swh_Latn"]
    choice = LanguageChoice("NLLB", codes, renames={"sr-Latn": "hr", "zh-TW": "yue", "rw": "sw"})
    expected = {
        "sr_latn": "hrv_Latn",
        "sr-Latn-RS": "hrv_Latn",
        "sr-Cyrl": "srp_Cyrl",
        "sr": "srp_Cyrl",
        "zh-TW": "yue_Hant",
        "zh-CN": "zho_Hans",
        "rw-RW": "swh_Latn",
        "Kinyarwanda": "swh_Latn",
    }
    assert choice.for_rows(list(expected)) == expected
