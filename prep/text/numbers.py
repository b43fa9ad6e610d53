"""Numbers as they are spoken. One whose reading is in doubt stays in digits, because a guess would be a wrong label."""

import re
from functools import cache, lru_cache
from types import ModuleType

from prep.text.extras import import_extra

_DECIMAL_POINT_LANGUAGES = ("am", "ar", "bn", "cy", "en", "es_GT", "es_NI", "he", "ja", "kn", "ko", "te", "th")
_ORDINAL_DOT_LANGUAGES = ("cs", "da", "de", "fi", "hu", "is", "lv", "no", "pl", "sk", "sl", "sr", "tr")
_UNSPACED_LANGUAGES = ("ja", "ko", "th")  # their numbers touch the word that follows
_ALIASES = {"kk": "kz", "nb": "no", "english": "en"}
_LONGEST = 15  # digits
_CONTEXT = 20  # characters before a number; more than its signs and a month take

DIGIT = re.compile(r"\d")

# All of 1,234.5 or 12/05/2020 or 10:30 or 5-10, so that no part of one is read alone.
_DIGITS = r"\d+(?:(?:[-–+=×.,:/\u00a0\u202f]| (?=\d{3}(?!\d)))\d+)*"
_SIGN = r"(?P<minus>(?<![^\s(])[-−])?"

_MONTH = (
    r"\b(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_MONTH_BEFORE, _MONTH_AFTER = re.compile(rf"{_MONTH}\.? $", re.IGNORECASE), re.compile(rf" {_MONTH}", re.IGNORECASE)
_YEAR, _TIME = re.compile(r"(1[1-9]|20)\d\d"), re.compile(r"([01]?\d|2[0-3]):([0-5]\d)")

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
}
_SIGNS = "".join(_CURRENCIES) + "¥₽₩₺%‰°"


class Speller:
    """Whole numbers and decimals, in any language that num2words has."""

    pattern = re.compile(rf"{_SIGN}(?P<before>[{_SIGNS}]\s?|(?<![\w.])\.)?(?P<digits>{_DIGITS})")

    def __init__(self, language: str) -> None:
        self._language = language
        self._base = language.partition("_")[0]
        decimal, group = (r"\.", ",") if {language, self._base} & {*_DECIMAL_POINT_LANGUAGES} else (",", r".\s")
        whole = rf"[1-9]\d{{0,2}}(?:[{group}\u00a0\u202f]\d{{3}})+|\d+"
        self._plain = re.compile(rf"({whole})(?:{decimal}(\d+))?")

    def spell(self, text: str) -> str:
        shouted = text.isupper()

        def replacement(match: re.Match[str]) -> str:
            words = self._read(match)
            if words is None:
                return match[0]
            words = " ".join(words.replace("-", " ").replace(",", " ").split())
            before, after = (
                " " if neighbour.isalnum() and self._base not in _UNSPACED_LANGUAGES else ""
                for neighbour in (
                    match.string[match.start() - 1 : match.start()],
                    match.string[match.end() : match.end() + 1],
                )
            )
            return before + (words.upper() if shouted else words.lower()) + after

        # The pattern is slow to pass over words.
        start = max(first.start() - _CONTEXT, 0) if (first := DIGIT.search(text)) else len(text)
        return text[:start] + self.pattern.sub(replacement, text[start:])

    def _read(self, match: re.Match[str]) -> str | None:
        following = match.string[match.end() : match.end() + 3]
        inflected = self._base not in _UNSPACED_LANGUAGES and re.match(r"[-']?[^\W\d]", following)  # 1er, 5-й
        ordinal = self._base in _ORDINAL_DOT_LANGUAGES and re.match(r"\.\s*\w", following)  # der 3. Mai
        if match["before"] or inflected or ordinal or re.match(rf"\s?[{_SIGNS}]", following):
            return None
        return self._signed(match, self._number(match["digits"]))

    def _signed(self, match: re.Match[str], words: str | None) -> str | None:
        if not (words and match["minus"]):
            return words
        minus = self._word("negword")
        return minus and f"{minus} {words}"

    def _number(self, digits: str) -> str | None:
        plain = self._plain.fullmatch(digits)
        if not plain:
            return None
        whole, fraction = "".join(filter(str.isdecimal, plain[1])), plain[2]
        if len(whole) > _LONGEST:
            return None
        words = self._each_digit(whole) if int(whole[0]) == 0 else self._words(int(whole))
        if not (words and fraction):
            return words
        point = self._word("pointword")
        return point and f"{words} {point} {self._each_digit(fraction)}"

    def _each_digit(self, digits: str) -> str:
        return " ".join(self._words(int(digit)) or digit for digit in digits)

    def _words(self, number: int, form: str = "cardinal") -> str | None:
        return _spell_whole(number, self._language, form)

    def _word(self, name: str) -> str | None:
        word = getattr(_library().CONVERTER_CLASSES[self._language], name, None)
        return word if isinstance(word, str) and "(" not in word else None


class EnglishSpeller(Speller):
    """Also ordinals, years, decades, times, money and percentages."""

    pattern = re.compile(
        rf"{_SIGN}(?:(?P<before>[{_SIGNS}])\s?)?(?P<digits>(?:(?<![\w.])\.)?{_DIGITS})"
        r"(?P<scale>\s(?:thousand|[mb]illion|trillion)\b)?"
        rf"(?P<after>(?:st|nd|rd|th|['’]?s)\b|\s?[{_SIGNS}](?!\s?\d))?",
        re.IGNORECASE,
    )

    def __init__(self, language: str, years: bool) -> None:
        super().__init__(language)
        self._years = years

    def _read(self, match: re.Match[str]) -> str | None:
        digits, scale = match["digits"], match["scale"] or ""
        before, after = match["before"] or "", (match["after"] or "").strip().lower()
        if before or after in _CURRENCIES:
            abbreviated = match.string[match.end() : match.end() + 1].isalpha()  # $5m
            currency = _CURRENCIES.get(before + after)
            return self._signed(match, self._money(digits, scale, currency) if currency and not abbreviated else None)
        if not after and _is_day(match):
            return None
        if after in ("", "%"):
            words = self._number(digits) if after or scale or match["minus"] else self._bare(digits)
            return self._signed(match, words and words + scale + (after and " percent"))
        whole = digits.replace(",", "")
        if scale or match["minus"] or not (whole.isdecimal() and self._number(digits)):
            return None
        if after in ("st", "nd", "rd", "th"):
            return self._words(int(whole), "ordinal")
        if after.endswith("s") and int(whole) >= 20 and int(whole) % 10 == 0:  # the 1980s
            return re.sub("y$", "ie", self._bare(digits) or "") + "s"
        return None

    def _number(self, digits: str) -> str | None:
        if digits[0] == "." and digits[1:].isdecimal():
            return f"point {self._each_digit(digits[1:])}"
        return super()._number(digits)

    def _bare(self, digits: str) -> str | None:
        if self._years and _YEAR.fullmatch(digits):
            return self._words(int(digits), "year")
        if time := _TIME.fullmatch(digits):
            hour, minute = int(time[1]), int(time[2])
            if not minute:
                return self._words(hour) if 1 <= hour <= 12 else None
            return f"{self._words(hour)} {'oh ' if minute < 10 else ''}{self._words(minute)}"
        return self._number(digits)

    def _money(self, digits: str, scale: str, names: tuple[str, str, str, str]) -> str | None:
        amount = self._number(digits)
        parts = re.fullmatch(r"([\d,]*)(?:\.(\d\d))?", digits)
        if not amount or scale or not parts:
            return amount and f"{amount}{scale} {names[1]}"
        units, cents = int(parts[1].replace(",", "") or 0), int(parts[2] or 0)
        words = [f"{self._words(units)} {names[units != 1]}"] if units or not cents else []
        return " ".join([*words, f"{self._words(cents)} {names[2 + (cents != 1)]}"] if cents else words)


def _is_day(match: re.Match[str]) -> bool:
    """May 5 is spoken as "May fifth" or "May the fifth"."""
    text, start = match.string, match.start()
    if len(match[0]) > 2 or not re.fullmatch(r"[0-2]?\d|3[01]", match[0]):
        return False
    return bool(_MONTH_BEFORE.search(text, max(0, start - 12), start) or _MONTH_AFTER.match(text, match.end()))


def _library() -> ModuleType:
    return import_extra("num2words", "numbers", "numbers_to_words")


@lru_cache(maxsize=1 << 14)
def _spell_whole(number: int, language: str, form: str) -> str | None:
    try:
        return _library().num2words(number, lang=language, to=form)
    except Exception:  # each language refuses a number that is too large in its own way
        return None


def spelling_languages() -> list[str]:
    return sorted(_library().CONVERTER_CLASSES)


@cache
def speller(language: str, years: bool = True) -> Speller | None:
    """For a code such as `en`, `pt-BR` or `sv-SE`. None if its numbers cannot be spelt."""
    base, _, region = language.replace("-", "_").partition("_")
    base = _ALIASES.get(base.lower(), base.lower())
    code = next((code for code in (f"{base}_{region.upper()}", base) if code in spelling_languages()), None)
    if code is None:
        return None
    return EnglishSpeller(code, years) if base == "en" else Speller(code)
