"""Numbers and signs as they are spoken. One whose reading is in doubt stays, because a guess would be a wrong label."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from prep.core.regex import Regex
from prep.text.case import to_lower, to_upper
from prep.text.cleaning.orthography import orthography_of
from prep.text.languages.codes import Language
from prep.text.markup import decode_entities, outside_markup
from prep.text.numbers.words import NumberWords
from prep.text.words import HAN

_JOINED_LANGUAGES = ("ja", "yue", "zh")  # no spaces between words
_UNSPACED_LANGUAGES = (*_JOINED_LANGUAGES, "km", "ko", "my", "th")  # their numbers touch the word that follows
_YEARS_IN_HUNDREDS = ("de", "nl")
_LONGEST = 15  # digits

# Each of these is read as its plainest kin, one character for another.
_PLAIN = str.maketrans(
    "％﹪٪؉＄﹩￥￡￦＆﹠＠＋﹢＝＃№／⁄．：－﹣−‐‑‒–～〜∼✕＜＞", "%%%‰$$¥£₩&&@++=##//.:-------~~~×<>"
)

_MONEY = "$¢£¤¥\u20a0-\u20c0֏؋৳฿៛﷼"
_NUMBER = (
    r"(?:(?:(?<![\w.])\.)?\d+(?:(?:[.,:'’٫٬،\u00a0\u202f]|(?<!\d{4})[ ，](?=\d{3}(?!\d)))\d+)*(?: ?[¼-¾⅐-⅞])?|[¼-¾⅐-⅞])"
)
_TERM = Regex(
    rf"(?P<sign>(?<![^\s(=<>{HAN}\u3040-\u30ff，、])[-+±~])?(?P<before>[{_MONEY}#§]\s?|%)?"
    rf"(?P<digits>{_NUMBER})(?P<scale>\s(?i:thousand|[mb]illion|trillion)\b)?"
    rf"(?P<after>(?i:st|nd|rd|th|['’]?s)\b|[²³]|[′″]|\s?(?:°\s?[CFcf](?![A-Za-z])|[℃℉]|km/h\b|m/s\b)"
    rf"|[{_MONEY}%‰°]|\s[{_MONEY}%‰°](?!\d))?"
)
_OPERATOR = r"(?:\s?[=×÷/<>≤≥^]\s?|[-—~+*]|\s[-—~+*]\s)"
_PLAIN_TERM = re.sub(r"\(\?P<\w+>", "(?:", _TERM.pattern)
# All of 12/05/2020 or 5-10%, so that no part of one is read alone.
EXPRESSION = rf"(?P<terms>{_PLAIN_TERM}(?:{_OPERATOR}{_PLAIN_TERM})*)"
TELEPHONE = Regex(r"(?<![\d.,])(?:[1-9]\d{9,11}(?<!0000)|\d{3} (?!19|20)\d{4})(?!\d)")
# The patterns are slow to pass over words, so they are tried only here.
_START = Regex(rf"[-+±~.#§%\d¼-¾⅐-⅞{_MONEY}=&@×÷°≤≥≠≈∞♯♭<>/]")


class Term(NamedTuple):
    """A number, and the signs that touch it. Its digits are ASCII's, and what follows them is in lower case."""

    sign: str
    before: str
    digits: str
    scale: str
    after: str

    @property
    def is_bare(self) -> bool:
        return not (self.sign or self.before or self.scale or self.after)


class Speller:
    """Spells whole numbers, decimals, percentages, money, degrees, ranges and sums, where the language has words."""

    pattern = re.compile(rf"{EXPRESSION}|(?<![+=])(?:\+\+?|=)(?![+=]|[а-я])|[&@×÷]")  # зам+ок marks stress

    def __init__(self, language: Language, years: bool) -> None:
        self._words, self._code, self._years = NumberWords(language), language.code, years
        decimal, group = (",", r".\s") if self._words.has_decimal_comma else (r"\.", ",，")
        whole = rf"[1-9]\d{{0,2}}(?:[{group}'’٬\u00a0\u202f]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}|\d+"
        self._plain = re.compile(rf"({whole})(?:[{decimal}٫](\d+))?")

    def spell(self, text: str) -> str:
        change_case = to_upper if text.isupper() else to_lower
        text = decode_entities(text).replace("+/-", "±")
        return outside_markup(text, lambda part: self._spell_part(part, change_case))

    def _spell_part(self, text: str, change_case: Callable[[str, str], str]) -> str:
        plain = text if text.isascii() else text.translate(_PLAIN)
        space = "" if self._code in _UNSPACED_LANGUAGES else " "
        spelt, done, position = "", 0, 0
        while start := _START.search(plain, position):
            match = self.pattern.match(plain, start.start())
            position = match.end() if match else start.end()
            if match and (words := self._read(match) if match["terms"] else self._lone_sign(match)):
                words = ("" if self._code in _JOINED_LANGUAGES else " ").join(
                    words.replace("-", " ").replace(",", " ").split()
                )
                spelt, done = spelt + text[done : match.start()], match.end()
                spelt += space * spelt[-1:].isalnum() + change_case(words, self._code)
                spelt += space * text[done : done + 1].isalpha()
        return spelt + space * (spelt[-1:].isalpha() and text[done : done + 1].isdigit()) + text[done:]

    def _lone_sign(self, match: re.Match[str]) -> str | None:
        word = self._words.operator(match[0][0]) if len(match[0]) == 1 or match[0] == "++" else None
        return word and " ".join([word] * len(match[0]))

    def _read(self, match: re.Match[str]) -> str | None:
        terms, operators = _parse(match["terms"])
        if self._is_doubtful(terms, match) or self._has_two_readings(match):
            return None
        if len(terms) == 1:
            return self._alone(terms[0], match)
        if operators in (["-"], ["~"], ["—"]):
            return self._range(*terms)
        if operators == ["/"]:
            return self._fraction(terms[0], terms[1], match)
        if "=" not in operators and {"-", "/", "—", "~"} & set(operators):  # a date, or a telephone number
            return None
        readings = [self._words.minus if sign == "-" else self._operator(sign) for sign in operators]
        words = [self._amount(terms[0])]
        words += [word for pair in zip(readings, map(self._amount, terms[1:]), strict=True) for word in pair]
        return " ".join(filter(None, words)) if all(words) else None

    def _has_two_readings(self, match: re.Match[str]) -> bool:
        """Whether it is a telephone number, a power, or Spanish 1,000: a thousand in Mexico, and one in Spain."""
        around = match.string[max(match.start() - 5, 0) : match.end() + 6]
        is_telephone = match["terms"].isdecimal() and TELEPHONE.search(around)
        is_power = re.match("[⁻¹⁰⁴-⁹]", match.string[match.end() : match.end() + 1])
        return bool(
            is_telephone or is_power or (self._code == "es" and re.search(r"(?<!\d)[1-9]\d{0,2},\d{3}(?!\d)", match[0]))
        )

    def _is_doubtful(self, terms: list[Term], match: re.Match[str]) -> bool:
        following = match.string[match.end() : match.end() + 3]
        if terms[0].before and re.match("[A-Za-z]", match.string[match.start() - 1 : match.start()]):  # R$5
            return True
        # Cleaning keeps these signs only beside digits.
        if match.string[: match.start()].rstrip().endswith(("<", ">", "/")) or following.startswith("/"):
            return True
        if self._code in _UNSPACED_LANGUAGES:
            return False
        is_inflected = re.match(r"[-'’:]?[^\W\d]", following)  # 1er, 5-й, 5:n
        is_tail = re.search(r"\d[^\W\d]$", match.string[max(match.start() - 2, 0) : match.start()])  # 14h30
        is_ordinal = orthography_of(self._code).ordinal_dot and re.match(r"\.\s*\w", following)  # der 3. Mai
        return bool(is_inflected or is_tail or (is_ordinal and terms[-1].is_bare))

    def _alone(self, term: Term, match: re.Match[str]) -> str | None:
        following = match.string[match.end() : match.end() + 1]
        if term.is_bare and self._code in ("yue", "zh"):
            if following == "年" and re.fullmatch(r"(1[89]|20)\d\d", term.digits):
                return self._each_digit(term.digits)
            if term.digits == "2" and following.isalpha() and following not in "月日号號":
                return None if match.string[match.start() - 1 : match.start()] != "第" else "二"  # it may be 两
        if (
            term.is_bare
            and self._years
            and self._code in _YEARS_IN_HUNDREDS
            and re.fullmatch(r"1[1-9]\d\d", term.digits)
        ):
            century, year = divmod(int(term.digits), 100)
            hundred = {"de": "hundert", "nl": "honderd"}[self._code]
            return f"{self._words.whole(century)}{hundred}{self._words.whole(year) if year else ''}"
        return self._amount(term)

    def _amount(self, term: Term) -> str | None:
        unit = term.before + term.after
        if term.scale or (term.before and term.after):
            return None
        return self._signed(term.sign, self._with_unit(term.digits, unit) if unit else self._number(term.digits))

    def _with_unit(self, digits: str, unit: str) -> str | None:
        plain, words = self._plain.fullmatch(digits), self._number(digits)
        if not plain:
            return None
        whole, fraction = "".join(filter(str.isdecimal, plain[1])), plain[2] or ""
        if unit in "$€£" and len(fraction) == 2 and self._words.has_decimal_comma:  # drei Euro fünfzig
            units = self._with_unit(whole, unit) if int(whole) else None
            return units and " ".join([units, *[self._words.whole(int(fraction)) or ""] * bool(int(fraction))])
        template = words and self._words.template(unit, f"{whole}.{fraction}" if fraction else whole)
        return template and template.format(words)

    def _signed(self, sign: str, words: str | None) -> str | None:
        if not (words and sign):
            return words
        word = self._words.minus if sign == "-" else self._operator(sign)
        return word and f"{word} {words}"

    def _operator(self, sign: str) -> str | None:
        return self._words.operator({"/": "÷", "*": "×"}.get(sign, sign))

    def _range(self, low: Term, high: Term) -> str | None:
        values = [re.sub(r"\D", "", re.sub(r"[.,]\d\d?$", "", term.digits)) for term in (low, high)]
        is_telephone = [len(term.digits) for term in (low, high)] == [3, 4] and not high.digits.endswith("00")
        if is_telephone or any(not value or len(value) > _LONGEST for value in values):
            return None
        if (int(values[0]) >= int(values[1]) and not low.sign) or any(re.match(r"0\d", value) for value in values):
            return None
        # The unit is said once, at the end.
        before, after = high.before or low.before, high.after or low.after
        first = self._range_end(low._replace(before="", after=""))
        last, to = self._range_end(high._replace(before=before, after=after)), self._words.operator("-")
        return first and last and to and f"{first} {to} {last}"

    def _range_end(self, term: Term) -> str | None:
        return self._amount(term)

    def _fraction(self, above: Term, below: Term, match: re.Match[str]) -> str | None:
        return None

    def _number(self, digits: str) -> str | None:
        plain = self._plain.fullmatch(digits)
        if not plain:
            return None
        whole, fraction = "".join(filter(str.isdecimal, plain[1])), plain[2]
        if len(whole) > _LONGEST:
            return None
        words = self._each_digit(whole) if int(whole[0]) == 0 else self._words.whole(int(whole))
        if not (words and fraction):
            return words
        return self._words.point and f"{words} {self._words.point} {self._each_digit(fraction)}"

    def _each_digit(self, digits: str) -> str:
        return " ".join(self._words.whole(int(digit)) or digit for digit in digits)


@lru_cache(maxsize=1 << 14)
def _parse(expression: str) -> tuple[list[Term], list[str]]:
    """Split an expression into its terms and the operators between them."""
    found = list(_TERM.finditer(expression))
    return list(map(_term, found)), [
        expression[first.end() : second.start()].strip() for first, second in pairwise(found)
    ]


def _term(match: re.Match[str]) -> Term:
    sign, before, digits, scale, after = match.groups("")
    if not digits.isascii():
        digits = "".join(str(unicodedata.decimal(char, char)) for char in digits)
    after = after.lower().replace(" ", "")
    return Term(sign, before.strip(), digits, scale, {"℃": "°c", "℉": "°f"}.get(after, after))
