"""Default cleaning keeps every language's letters, in one form."""

import unicodedata

import pyarrow as pa
import pytest

from prep.stages.clean_text import CleanText
from prep.text.cleaning.orthography import APOSTROPHE_LETTERS, APOSTROPHES, orthography_of
from prep.text.error_rates import normalize
from prep.text.languages.alphabets import alphabet_of
from prep.text.languages.codes import language_code, parse_language

# The locales of Common Voice's Scripted Speech 27.0 and Spontaneous Speech 5.0, as Mozilla's datasheets list them.
COMMON_VOICE = """
aat ab abb abq ady af ajg aln am an ar as ast az ba bag bas bax bba bbj bbl bce bci be beb bew bfd bft bg bgp bkh bkm
blk bn bnm bnn br brh bri brx bsh bsk bsy btv bum bxk byv ca cdo cgg cjk ckb cnh cpx cpy cs cut cux cv cy da dag dar
dav de dmk dml dru dsb dua dv dyu ebr eko el el-CY en eo es esu et eto eu ewo fa fan fi fmp fr fub fue fy-NL ga-IE gej
ggg gid gig giz gjk gju gl gn gsw gv gwc gwt gya ha hac haz hch he hem hi hno hr hsb ht hu hux hy-AM ia ibb id ig ipk
is it ja jgo jqr jv ka kab kbd kcn kdh khw kjh kk kln kls km kmr ko koo ksf kvx kw kxp ky kzi laj led lg lij lke lo
lrk lss lt ltg lth lua luo lv lzz mau mbo mcf mcn mcx mdd mdf meh mel mgg mhk mhr mk mki ml mmc mn mnw mr mrj ms ms-MY
mse msi mt mua mug mve mvy mxu myv nan-tw nb-NO ncx ne-NP nhi nl nla nlv nmg nmz nn-NO nnh nr nso nyu oc odk om or oru
os pa-IN pcm phl phr pl plk pne prq ps pt pua pwn qup qur qus qux quy qva qvi qvj qvl qwa qws qxa qxp qxt qxu qxw rki
rm-sursilv rm-vallader ro rof ru ruc rup rw rwm sah sat sbn sc scl sco sd sdo seh sei shi si sk skr sl sn snv sq sr ss
ssi st su sv-SE sva sw swb szy ta tar tay te tg th ti tig tk tli tn tob tok top tr trv trw ts tt ttj tui tuq tvu tw
udl ug uk ukv ur ush uz var ve vi vmw vot wbl wes xh xhe xka xkl xmf yaq yav ydg yi yo yue zgh zh-CN zh-HK zh-TW zoc
zu zza
""".split()  # noqa: SIM905


def clean(text, lang=None, **options):
    rows = pa.table({"text": [text], "lang": pa.array([lang], pa.string())})
    return CleanText(**options).run(rows).columns["text"][0].as_py()


@pytest.mark.parametrize(
    ("code", "written"),
    [
        ("tr", ["tr", "TR", " tr-TR", "tr_TR.UTF-8", "tur", "tur_Latn", "Turkish", "Türkçe", "<|tr|>"]),
        ("zh", ["zh-HK", "cmn_hans_cn", "Mandarin", "Chinese (Taiwan)", "chi"]),
        ("ga", ["ga-IE", "Irish"]),
        ("uz", ["uz_uz", "uzn"]),
        ("qxp", ["qxp"]),
        (None, [None, "", "unknown", "n/a", "und", "1"]),
    ],
)
def test_a_language_is_found_however_it_is_written(code, written):
    assert {language_code(lang) for lang in written} == {code}


def test_script_and_region_are_kept():
    assert parse_language("yue_hant_hk") == ("yue", "Hant", "HK")
    assert parse_language("Chinese (Hong Kong)") == ("zh", None, "HK")


def test_no_language_of_common_voice_loses_a_letter():
    published = {lang: alphabet for lang in COMMON_VOICE if (alphabet := alphabet_of(lang))}
    assert (len(COMMON_VOICE), len(published)) == (341, 218)
    for lang, alphabet in published.items():
        plain = [char for char in alphabet.standard if unicodedata.category(char) in ("Ll", "Lo") and char != "ꞌ"]
        around = plain[-1] if plain else "字"
        # The sources list some scripts' full stops and commas among their letters.
        letters = [char for char in alphabet.letters if char not in "İ፠፡።፣፤፥፦፧፨၊။゠・¡¿꛲꛳꛴꛵꛶꛷" and char < "\ufb00"]
        apostrophes = [char for char in letters if char in APOSTROPHES + APOSTROPHE_LETTERS]
        stand_ins = {typed for typed, _ in orthography_of(lang).variants} - set(alphabet.standard) | set("ĳŀŉ")
        words = [around + char + around for char in letters if char not in {*apostrophes, *stand_ins}]
        edges = [text for char in apostrophes for text in (char + around, around + char + around, around + char)]
        cleaned = normalize([f"{text}." for text in words + edges], lang)
        assert cleaned[: len(words)] == [unicodedata.normalize("NFC", word) for word in words], lang
        assert list(map(len, cleaned[len(words) :])) == list(map(len, edges)), lang
        assert len(set("".join(cleaned[len(words) :])) - {around}) == bool(edges), lang


def test_with_no_published_alphabet_every_apostrophe_that_touches_a_letter_stays():
    for lang in (lang for lang in COMMON_VOICE if not alphabet_of(lang)):
        assert clean("'Aŋ b’a cʼa d꞉a ka’, ‘ko ko’.", lang) == "'aŋ b'a c'a d꞉a ka' ko ko", lang


@pytest.mark.parametrize(
    ("lang", "text", "expected"),
    [
        ("uz", "tog‘ bog' togʻ O`G'IL", "togʻ bogʻ togʻ oʻgʻil"),
        ("uz_uz", "o‘zbek oʻzbek ma’no maʼno ma'no", "oʻzbek oʻzbek maʼno maʼno maʼno"),
        ("uz", "‘salom’ dedi, 'bog' yaxshi' edi", "salom dedi bogʻ yaxshi edi"),
        ("uk", "імʼя ім'я ім’я 'слово' дiм iPhone", "імʼя імʼя імʼя слово дім iphone"),
        ("be", "сям'я сямʼя сям’я", "сям'я сям'я сям'я"),
        ("br", "c'hoar c’hoar", "cʼhoar cʼhoar"),
        ("gn", "ñe'ẽ ñe’ẽ ñeꞌẽ", "ñeʼẽ ñeʼẽ ñeʼẽ"),
        ("ha", "'Yan ‘yan sa’a", "ʼyan ʼyan saʼa"),
        ("haw", "‘ōlelo Hawai'i", "ʻōlelo hawaiʻi"),
        ("quc", "k'ak' ri 'ab", "kʼakʼ ri ʼab"),
        ("mt", "'il fuq ta' Malta, 'bonġu'", "'il fuq ta' malta bonġu"),
        ("af", "'n Man se ’n 'groot' ŉ", "'n man se 'n groot 'n"),
        ("nl", "’s Ochtends", "'s ochtends"),
        ("it", "'un po' di cose' perche'", "un po' di cose perche'"),
        ("en", "donʼt 'go' to Hawaiʻi", "don't go to hawaiʻi"),
        ("ca", "col·lecció coŀlecció col.lecció col•lecció", "col·lecció col·lecció col·lecció col·lecció"),
        ("he", "ג'ורג' ג׳ורג׳ צה\"ל 'שלום'", "ג׳ורג׳ ג׳ורג׳ צה״ל שלום"),
        (None, "בֿנץ׳ צה״ל", "בֿנץ׳ צה״ל"),
        (None, "བཀྲ་ཤིས་བདེ་ལེགས།", "བཀྲ་ཤིས་བདེ་ལེགས"),
        ("moh", "ó:nen: ki", "ó:nen ki"),
        ("hi", "दु:ख: अाप", "दुःख आप"),
        ("ro", "ŞTIINŢĂ știință", "știință știință"),
        ("tr", "șey IŞIK i\u0307ki", "şey ışık iki"),
        ("az", "IŞIQ әl", "ışıq əl"),
        ("crh", "QIRIM", "qırım"),
        ("fa", "علي كتاب ﻛﺘﺎﺏ کـتاب", "علی کتاب کتاب کتاب"),
        ("ar", "کتاب بیت على", "كتاب بيت على"),
        ("ps", "سړی سړي", "سړی سړي"),
        ("ug", "يىل", "يىل"),
        ("cv", "Чăваш ĕç Çын français", "чӑваш ӗҫ ҫын français"),
        ("os", "Æмæ", "ӕмӕ"),
        ("kbd", "Iуэху к1э кӀэ кІэ кlэ 1991 XI", "ӏуэху кӏэ кӏэ кӏэ кӏэ 1991 xi"),
        ("ja", "ＧＰＳとｶﾞｲﾄﾞ", "gpsとガイド"),
        ("ml", "അവന്\u200d അവൻ", "അവൻ അവൻ"),
        ("th", "น\u0e49\u0e4d\u0e32 เเละ", "น้ำ และ"),
        ("naq", "!Gâi ||goas, |gui!", "ǃgâi ǁgoas ǀgui"),
        ("el", "Ό,τι θες,τώρα", "ό,τι θες τώρα"),
        ("en", "<<Really>> +/-2", "really ±2"),
        (None, "ştiinţă știință ﬁn", "ştiinţă știință fin"),
    ],
)
def test_letters_stay_in_one_form(lang, text, expected):
    assert clean(text, lang) == expected
    assert clean(expected, lang) == expected
    assert clean(unicodedata.normalize("NFD", text), lang) == expected
    assert normalize([text], lang) == [expected]


def test_each_row_has_its_own_language_whatever_its_neighbours():
    texts, langs = ["IŞ 'n ta'", None, "şi’a"] * 5, ["tr", "ro", "uk", None, "af"] * 3
    assert normalize(texts, langs) == [clean(text or "", lang) for text, lang in zip(texts, langs, strict=True)]


@pytest.mark.parametrize(
    ("options", "lang", "text", "expected"),
    [
        ({"spelling": "keep"}, "ro", "ştiinţă", "ştiinţă"),
        ({"spelling": "keep"}, "uz", "tog‘ o‘zbek oʻzbek", "tog o'zbek oʻzbek"),
        ({"apostrophe": "'"}, "uz", "tog‘ oʻzbek maʼno", "tog' o'zbek ma'no"),
        ({"strip": "none", "case": "keep"}, "uk", "Ім’я, 'так'!", "Імʼя, 'так'!"),
        ({"case": "upper"}, "ro", "ştiinţă", "ȘTIINȚĂ"),
        ({"unicode": "NFD", "strip": "\u0301"}, "tr", "İŞ é", "is\u0327 e"),
        ({"unicode": "NFKC"}, "en", "5½ 10² don´t", "5 1⁄2 10^2 don't"),
    ],
)
def test_options(options, lang, text, expected):
    assert clean(text, lang, **options) == expected


def test_a_misspelt_language_is_refused():
    with pytest.raises(ValueError, match="no language that prep knows"):
        CleanText(language="Turkisch")
