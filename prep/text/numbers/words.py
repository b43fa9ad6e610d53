"""A language's words for numbers, units and signs: from num2words, and from CLDR through unicode-rbnf and Babel."""

import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from types import ModuleType
from typing import Any

from prep.core.errors import import_extra
from prep.text.languages.codes import Language

LANGUAGES = (  # noqa: SIM905
    "af ak am ar az be bg bn bs ca ccp ce chr cs cy da de ee el en eo es et fa ff fi fil fo fr ga he hi hr hu hy id is "
    "it ja ka kk kl km kn ko ky lb lrc lt lv mk ms mt my nb ne nl nn no pl pt qu ro ru se sk sl sq sr su sv sw ta te "
    "tet tg th tr uk vec vi yue zh"
).split()
"""Listed, so that the report can tell without the libraries. CLDR's rules for Lao and Zulu give wrong words."""

UNITS = {
    "%": "concentr-percent",
    "‰": "concentr-permille",
    "°": "angle-degree",
    "°c": "temperature-celsius",
    "°f": "temperature-fahrenheit",
    "km/h": "speed-kilometer-per-hour",
    "m/s": "speed-meter-per-second",
}
# Each sign's currency, and a namesake. What their names share is what people say: "dollars", not "US dollars".
CURRENCIES = {
    "$": ("USD", "CAD"), "€": ("EUR", "EUR"), "£": ("GBP", "EGP"), "₹": ("INR", "PKR"), "₽": ("RUB", "BYN"),
    "₩": ("KRW", "KPW"), "₴": ("UAH", "UAK"), "₺": ("TRY", "TRL"), "¥": ("JPY", "JPY"),
}  # fmt: skip

# CLDR has the names of these signs, but not how they are read. A dash between numbers gives a range.
_OPERATORS = ("+", "=", "×", "÷", "-", "@")
_READINGS = {
    "ar": "زائد|يساوي|في|على|إلى|",
    "de": "plus|gleich|mal|geteilt durch|bis|at",
    "en": "plus|equals|times|divided by|to|at",
    "es": "más|igual a|por|entre|a|arroba",
    "fa": "به علاوه|مساوی|ضربدر|تقسیم بر|تا|",
    "fr": "plus|égale|fois|divisé par|à|arobase",
    "hi": "प्लस|बराबर|गुणा|भाग|से|एट",
    "id": "tambah|sama dengan|kali|dibagi|sampai|",
    "it": "più|uguale|per|diviso||chiocciola",
    "ja": "プラス|イコール|かける|わる|から|アット",
    "ko": "플러스||곱하기|나누기|에서|골뱅이",
    "nl": "plus|is|keer|gedeeld door|tot|",
    "pl": "plus|równa się|razy|podzielić przez||małpa",
    "pt": "mais|igual a|vezes|dividido por|a|arroba",
    "ru": "плюс|равно|умножить на|разделить на||собака",
    "sv": "plus|är lika med|gånger|delat med|till|snabel a",
    "tr": "artı|eşittir|çarpı|bölü||",
    "uk": "плюс|дорівнює|помножити на|поділити на||",
    "vi": "cộng|bằng|nhân|chia|đến|a còng",
    "yue": "加|等於|乘|除以|至|",
    "zh": "加|等于|乘|除以|到|",
    "zh_Hant": "加|等於|乘|除以|到|",
}
# Where CLDR gives the sign again, or a name that nobody says. Nothing, where the sign has several readings.
_OTHER_WORDS = {
    "ar": {"%": "{} بالمائة", ".": "فاصلة"},
    "az": {"$": "{} dollar"},
    "de": {"§": "Paragraf {}", "#": "Nummer {}"},
    "es": {"$": ""},
    "fr": {"#": "numéro {}"},
    "ja": {".": "点", "$": "{}ドル", "¥": "{}円", "°c": "{}度", "&": "アンド"},
    "kk": {"$": "{} доллар"},
    "ko": {"%": "{} 퍼센트", "°c": "{}도", "₩": "{} 원", "&": "앤"},
    "ky": {"$": "{} доллар"},
    "nl": {"°": "{} graden"},
    "ru": {"#": "номер {}"},
    "tr": {"$": "{} dolar", "₺": "{} lira", "£": "{} sterlin"},
    "vi": {"%": "{} phần trăm"},
    "yue": {"%": "百分之{}", "$": "{}蚊", "&": "同"},
    "zh": {"%": "百分之{}", "¥": "{}元", "&": "和"},
    "zh_Hant": {"%": "百分之{}", "$": "{}元", "&": "和"},
}


class NumberWords:
    """One language's words for numbers and signs. Each method gives None where it has no sure word."""

    def __init__(self, language: Language) -> None:
        code, script, region = language
        self.code = code
        self._locale = f"{code}_{region}" if region else code
        is_traditional = script == "Hant" or (not script and region in ("TW", "HK", "MO"))
        self._key = "zh_Hant" if code == "zh" and is_traditional else code
        own = {"kk": "kz", "nb": "no", "tr": ""}.get(code, code)  # num2words runs Turkish words together
        known = _library("num2words").CONVERTER_CLASSES
        self._num2words = next((name for name in (f"{own}_{region}", own) if name in known), None)
        self._other = _OTHER_WORDS.get(self._key, {})

    def whole(self, number: int, form: str = "cardinal") -> str | None:
        if self._num2words:
            return _by_num2words(number, self._num2words, form)
        return _by_rules(number, self._key) if form == "cardinal" else None

    @cached_property
    def minus(self) -> str | None:
        return self._own_word("negword") or self._between(-7, "", _by_rules(7, self._key))

    @cached_property
    def point(self) -> str | None:
        own = self._other.get(".") or self._own_word("pointword")
        if own and not (own in ("punto", "punt") and self.has_decimal_comma):
            return own
        seven = _by_rules(7, self._key)
        return self._between(7.7, seven, seven)

    @cached_property
    def has_decimal_comma(self) -> bool:
        # Tetum, which Babel lacks, follows Portuguese.
        return self.code != "en" and self._from_babel("numbers", lambda babel, at: babel.get_decimal_symbol(at)) != "."

    def operator(self, sign: str) -> str | None:
        if sign != "&":
            return dict(zip(_OPERATORS, _READINGS.get(self._key, "").split("|"), strict=False)).get(sign) or None
        listed = self._from_babel("lists", lambda babel, at: babel.format_list(["1", "2"], locale=at)) or ""
        word = re.fullmatch(r"1 ([^\s()]+) ?2", listed)
        return self._other.get("&") or (word[1] if word else None)

    @lru_cache(maxsize=1 << 12)  # noqa: B019 (there is one of these for each language, for good)
    def template(self, sign: str, amount: str) -> str | None:
        """What is said for an amount of a unit or currency, with {} for the amount's words."""
        if sign in self._other:
            return self._other[sign] or None
        if sign in CURRENCIES:
            name, namesake = (self._currency(code, Decimal(amount)) for code in CURRENCIES[sign])
            shared = [word for word in name if word in namesake] if len(name) > 1 else name
            is_sure = shared and (len(shared) < len(name) or len(name) == 1) and not shared[0].isupper()
            return f"{{}} {' '.join(shared)}" if is_sure else None
        if sign not in UNITS:
            return None
        written = self._from_babel(
            "units", lambda babel, at: babel.format_unit(Decimal(amount), UNITS[sign], "long", "0", locale=at)
        )
        return re.sub(r"\d+", "{}", written) if written and not re.search("[%٪‰°/.]|-[a-z]+-", written) else None

    def _currency(self, code: str, amount: Decimal) -> list[str]:
        name = self._from_babel("numbers", lambda babel, at: babel.get_currency_name(code, amount, at)) or code
        return [] if name == code else re.split(r"[\s-]", name.lower())

    def _from_babel(self, module: str, ask: Callable[[ModuleType, str], str]) -> str | None:
        exists = _library("babel.localedata").exists
        locale = next(filter(exists, (self._key,) if self._key != self.code else (self._locale, self.code)), None)
        return ask(_library(f"babel.{module}"), locale) if locale else None

    def _own_word(self, name: str) -> str | None:
        word = getattr(_library("num2words").CONVERTER_CLASSES.get(self._num2words), name, None)
        return word.strip() if isinstance(word, str) and "(" not in word else None

    def _between(self, number: float, first: str | None, last: str | None) -> str | None:
        """What CLDR's reading of a number has between two known words."""
        if first is None or last is None:
            return None
        found = re.fullmatch(f"{re.escape(first)}(.+){re.escape(last)}", _by_rules(number, self._key) or "")
        return found[1].strip() if found else None


def require_libraries() -> None:
    for name in ("num2words", "unicode_rbnf", "babel"):
        _library(name)


def _library(name: str) -> ModuleType:
    import_extra(name.partition(".")[0], "numbers", "numbers_to_words")
    return import_extra(name, "numbers", "numbers_to_words")


@lru_cache(maxsize=1 << 14)
def _by_num2words(number: int, language: str, form: str) -> str | None:
    library = _library("num2words")
    try:
        return library.num2words(number, lang=language, to=form)
    except Exception:  # each language refuses a number that is too large in its own way
        return None


@lru_cache(maxsize=1 << 14)
def _by_rules(number: float, language: str) -> str | None:
    if (engine := _engine(language)) is None:
        return None
    try:
        words = engine.format_number(number).text.replace("\u200b", "").replace("〇", "零")
    except _library("unicode_rbnf.engine").RbnfError:
        return None
    return None if re.search(r"[\d$]", words) else words


@cache
def _engine(language: str) -> Any:
    engine = _library("unicode_rbnf").RbnfEngine
    return engine.for_language(language) if language in engine.get_supported_languages() else None
