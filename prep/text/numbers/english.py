"""English readings of numbers and signs: also ordinals, years, decades, times, fractions and addresses."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from prep.core.regex import Regex
from prep.text.numbers.speller import EXPRESSION, TELEPHONE, Speller, Term
from prep.text.signs import ADDRESS, UNITS

_MONTH = (
    r"\b(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_MONTH_BEFORE, _MONTH_AFTER = Regex(rf"{_MONTH}\.? $", re.IGNORECASE), Regex(rf" {_MONTH}", re.IGNORECASE)
_YEAR, _TIME = Regex(r"(1[1-9]|20)\d\d"), Regex(r"([01]?\d|2[0-3]):([0-5]\d)")
_HALF_OF_DAY = Regex(r" ?[ap]\.?m\b", re.IGNORECASE)
_WORDS = r"(?:[A-Za-z ,;!?'’‘\"“”—-]++|\.(?!\w))*+"
_ONE_NUMBER = Regex(rf"({_WORDS})(?<![^ ])([0-9]+)(?![^ ,.!?]| (?i:thousand|[mb]illion|trillion))({_WORDS})")
_DATE_BEFORE = Regex(r"\b(?:on|since|until|dated) $", re.IGNORECASE)
_DENOMINATORS = (2, 3, 4, 5, 6, 8, 10, 16, 32, 100)  # with others it is more likely a date or a score

_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "₽": ("ruble", "rubles", "kopeck", "kopecks"),
}
_SCALES = {"k": " thousand", "m": " million", "bn": " billion", "b": " billion"}
# After one, and after any other number.
_AFTER = {
    "%": ("percent", "percent"),
    "‰": ("per mille", "per mille"),
    "°": ("degree", "degrees"),
    "°c": ("degree celsius", "degrees celsius"),
    "°f": ("degree fahrenheit", "degrees fahrenheit"),
    "²": ("squared", "squared"),
    "³": ("cubed", "cubed"),
    "¢": ("cent", "cents"),
    "¥": ("yen", "yen"),
    "₩": ("won", "won"),
    "₺": ("lira", "lira"),
}
_RATES = {"km/h": "kilometers per hour", "m/s": "meters per second"}
_BEFORE = {"#": "number", "§": "section"}
_SIGNS = {
    "&": "and", "%": "percent", "§": "section", "±": "plus or minus", "~": "about", "<": "less than",
    ">": "greater than", "≤": "less than or equal to", "≥": "greater than or equal to", "≠": "does not equal",
    "≈": "is about", "∞": "infinity", "^": "to the power of", "♯": "sharp", "♭": "flat",
}  # fmt: skip
_MAY_BE_ADDRESS = Regex(r"[./]\w")
_ADDRESS, _RATE = Regex(ADDRESS, re.IGNORECASE), Regex(rf"(?<![^\W\d]){UNITS}\b")
_IN_ADDRESSES = str.maketrans({".": " dot ", "@": " at ", "/": " slash ", "_": " underscore ", "-": " dash "})


class EnglishSpeller(Speller):
    pattern = re.compile(
        rf"{EXPRESSION}(?P<short>(?i:k|m|bn?)\b)?|(?<![+=])(?:\+\+?|=)(?![+=])|[&@×÷§±≤≥≠≈∞♯♭]|%(?![^\W\d])"
        r"|(?<=\w)#|#(?=\w)|(?<=\w )[<>](?= \w)|(?<=\b\w)[<>](?=\w\b)|(?<![<>])[<>](?=\d)|(?<=[\d%])/(?=[^\W\d])"
    )

    def spell(self, text: str) -> str:
        # Most rows with a number have just one, among plain words, and need no parsing.
        if (plain := _ONE_NUMBER.fullmatch(text)) and (words := self._plain_words(plain[2])):
            if _is_day(text, *plain.span(2)) or TELEPHONE.fullmatch(plain[2]):
                return text
            return plain[1] + (words.upper() if text.isupper() else words) + plain[3]
        return super().spell(text)

    @lru_cache(maxsize=1 << 16)  # noqa: B019 (a speller lives as long as the process)
    def _plain_words(self, digits: str) -> str:
        """Spell a run of digits, without num2words' hyphens and commas. Empty if it has no reading."""
        return " ".join((self._bare(digits) or "").replace("-", " ").replace(",", " ").split())

    def _spell_part(self, text: str, change_case: Callable[[str, str], str]) -> str:
        if _MAY_BE_ADDRESS.search(text):
            text = _ADDRESS.sub(lambda found: found[0].translate(_IN_ADDRESSES), text)
            text = _RATE.sub(lambda found: _RATES.get(found[0]) or found[0].replace("/", " per "), text)
        return super()._spell_part(text, change_case)

    def _lone_sign(self, match: re.Match[str]) -> str | None:
        if match[0] == "#":
            return "sharp" if match.string[match.start() - 1 : match.start()].isalpha() else "hashtag"
        return "per" if match[0] == "/" else _SIGNS.get(match[0]) or super()._lone_sign(match)

    def _operator(self, sign: str) -> str | None:
        return _SIGNS.get(sign) or super()._operator(sign)

    def _read(self, match: re.Match[str]) -> str | None:
        words = super()._read(match)
        is_money = match["terms"].lstrip("-")[0] in _CURRENCIES
        return f"{words} {match['short']}" if words and match["short"] and not is_money else words

    def _is_doubtful(self, terms: list[Term], match: re.Match[str]) -> bool:
        touching = match.string[match.start() - 1 : match.start()] + match.string[match.end() : match.end() + 1]
        is_money = terms[0].before in _CURRENCIES
        return is_money and (any(map(str.isalpha, touching)) or (len(terms) > 1 and bool(match["short"])))

    def _alone(self, term: Term, match: re.Match[str]) -> str | None:
        if match["short"] and term.before in _CURRENCIES:  # $5m
            return self._amount(term._replace(scale=_SCALES[match["short"].lower()]))
        if (
            term.is_bare
            and _HALF_OF_DAY.match(match.string, match.end())
            and _TIME.fullmatch(term.digits.replace(".", ":"))
        ):
            return self._bare(term.digits.replace(".", ":"))
        return None if term.is_bare and _is_day(match.string, *match.span()) else self._range_end(term)

    def _range_end(self, term: Term) -> str | None:
        return self._bare(term.digits) if term.is_bare else self._amount(term)

    def _amount(self, term: Term) -> str | None:
        sign, before, digits, scale, after = term
        unit = before + after
        if unit in _CURRENCIES:
            return self._signed(sign, self._money(digits, scale, _CURRENCIES[unit]))
        words = self._number(digits)
        if words and (not unit or unit in _AFTER):
            return self._signed(sign, words + scale + (unit and f" {_AFTER[unit][digits != '1' or bool(scale)]}"))
        if words and unit in _BEFORE:
            return self._signed(sign, f"{_BEFORE[unit]} {words}{scale}")
        whole = digits.replace(",", "")
        if scale or sign or before or not (whole.isdecimal() and words):
            return None
        if after in ("st", "nd", "rd", "th"):
            return self._words.whole(int(whole), "ordinal")
        if after.endswith("s") and int(whole) >= 20 and int(whole) % 10 == 0:  # the 1980s
            return re.sub("y$", "ie", self._bare(digits) or "") + "s"
        return None

    def _fraction(self, above: Term, below: Term, match: re.Match[str]) -> str | None:
        if (above.digits, below.digits) == ("24", "7"):
            return "twenty four seven"
        start = match.start()
        if (
            above.before
            or above.after
            or not below.is_bare
            or _DATE_BEFORE.search(match.string, max(start - 7, 0), start)
        ):
            return None
        if not re.fullmatch(r"[1-9]\d?/[1-9]\d{0,2}", f"{above.digits}/{below.digits}"):
            return None
        parts = int(above.digits), int(below.digits)
        if parts[0] >= parts[1] or parts[1] not in _DENOMINATORS:
            return None
        return self._signed(above.sign, self._parts(*parts, re.search(r"\d $", match.string[:start]) is not None))

    def _parts(self, above: int, below: int, follows_a_whole: bool) -> str:
        name = {2: "half", 4: "quarter"}.get(below) or (self._words.whole(below, "ordinal") or "").removeprefix("one ")
        count = "a" if follows_a_whole and above == 1 and below != 8 else self._words.whole(above)
        return f"{'and ' * follows_a_whole}{count} {name}{'s' * (above > 1)}"

    def _number(self, digits: str) -> str | None:
        if not digits[-1].isdecimal():  # 1½
            whole = digits[:-1].strip()
            above, below = map(int, unicodedata.normalize("NFKC", digits[-1]).split("⁄"))
            words = self._number(whole) if whole else ""
            return None if words is None else f"{words} {self._parts(above, below, bool(whole))}"
        if digits[0] == "." and digits[1:].isdecimal():
            return f"point {self._each_digit(digits[1:])}"
        return super()._number(digits)

    def _bare(self, digits: str) -> str | None:
        if self._years and _YEAR.fullmatch(digits):
            return self._words.whole(int(digits), "year")
        if time := _TIME.fullmatch(digits):
            hour, minute = int(time[1]), int(time[2])
            if not minute:
                return self._words.whole(hour) if 1 <= hour <= 12 else None
            return f"{self._words.whole(hour)} {'oh ' if minute < 10 else ''}{self._words.whole(minute)}"
        return self._number(digits)

    def _money(self, digits: str, scale: str, names: tuple[str, str, str, str]) -> str | None:
        amount = self._number(digits)
        parts = re.fullmatch(r"([\d,]*)(?:\.(\d\d))?", digits)
        if not amount or scale or not parts:
            return amount and f"{amount}{scale} {names[1]}"
        units, cents = int(parts[1].replace(",", "") or 0), int(parts[2] or 0)
        words = [f"{self._words.whole(units)} {names[units != 1]}"] if units or not cents else []
        return " ".join([*words, f"{self._words.whole(cents)} {names[2 + (cents != 1)]}"] if cents else words)


def _is_day(text: str, start: int, end: int) -> bool:
    """Whether a number is a day beside a month. It stays, since May 5 is spoken as "May fifth" or "May the fifth"."""
    if end - start > 2 or not (text[start:end].isdecimal() and int(text[start:end]) <= 31):
        return False
    return bool(_MONTH_BEFORE.search(text, max(0, start - 12), start) or _MONTH_AFTER.match(text, end))
