"""Finding the secrets in options and commands, so that none is stored or printed."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from prep.core.addresses import without_secrets
from prep.core.regex import Regex

HIDDEN = "***"
# A shorter one would also be found in text that has nothing to do with it.
_SHORTEST = 6
_SECRET_TYPES = (Secret, SecretStr, SecretBytes)

_ISSUERS = "access|account|api|app|auth|client|hf|hub|huggingface|openai|private|secret|service|subscription"
_SECRET_NAME = Regex(
    r"(?:.*_)?(?:pass(?:word|wd|phrase)|pwd|secret|credentials?|auth|authorization|cookies?|apikey|connection_string"
    rf"|access_key_id|(?:{_ISSUERS}|licen[cs]e)_?key"
    rf"|(?:{_ISSUERS}|bearer|github|oauth|refresh|sas|security|session)_?token)"
)
# With a plain word, these name a column or a method.
_TWO_MEANINGS = Regex(r"(?:.*_)?(?:(?:account|app|client|service)_key|auth)")
_ISSUED = r"\b(?:hf_[A-Za-z0-9]{30,}|sk-[\w-]{30,}|gh[opsu]_\w{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35})"
_RANDOM = Regex(r"(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{16}")
_VOCABULARY_TOKEN = Regex(r"[<\[({].*|.*[^!-~].*")
_WORD = r"(?:api[_-]?key|access[_-]?key|account[_-]?key|secret[_-]?key|token|secret|passw(?:or)?d|passphrase)"
# What starts with $ or ` is looked up when the command runs, and is no secret itself.
_VALUE = r"""(?P<secret>[^\s'"\\$`<\[{-][^\s'"\\]*)"""
_QUOTE = r"""\\?['"]?"""
_IN_TEXT = (
    rf"(?i)\b(?:authorization: *(?:(?:bearer|basic|token) +)?+|(?:cookie|x-[\w-]*(?:key|token)|api-key): *){_VALUE}",
    rf"(?i)(?:--[\w-]*{_WORD}(?:=| +)|--oauth2-bearer +|\bsshpass +-p *){_QUOTE}{_VALUE}",
    rf"\b(?:[A-Z_]*_)?(?:PG)?{_WORD.upper()}={_QUOTE}{_VALUE}",
    rf"""\bcurl\b[^|;]*? (?:-[a-zA-Z]*[uU]|--(?:proxy-)?user)[ =]*{_QUOTE}[^\s:'"]*:{_VALUE}""",
    rf"(?i)://[^\s?]*\?(?:\S*&)?key=(?=[\w-]{{20}}){_VALUE}",
    r"(?i)\bhttps?://(?P<secret>[\w.~%-]+)@",
    rf"(?P<secret>{_ISSUED})",
)
MAY_HOLD_SECRET = (
    r"(?i)://[^\s/]*[:@]|://\S*\?|(?:authorization|cookie|key|token):|(?:key|token|secret|passw(?:or)?d|passphrase)="
    r"|--[\w-]*(?:key|token|secret|pass|bearer)|sshpass|curl|(?:hf_|sk-|gh[opsu]_|AIza)[\w-]{30}|A[KS]IA[A-Z0-9]{16}"
)
"""A pattern that Arrow takes too. In a text without it, `redacted` finds only the secrets that it is given."""
# The keys of these options are words of transcripts.
_KEYED_BY_TEXT = ("replace",)


def _in_snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\s.-]", "_", str(name)).lower()


def has_secret_name(name: object) -> bool:
    """Whether an option of this name holds a secret, whatever its value."""
    return name != "PWD" and bool(_SECRET_NAME.fullmatch(_in_snake_case(name)))


def is_secret(name: object, value: Any) -> bool:
    """Whether an option is a secret. `pad_token` and `sort_key` are not, so such names are judged by their value."""
    if isinstance(value, _SECRET_TYPES):
        return True
    if value is None or isinstance(value, bool):
        return False
    if has_secret_name(name):
        return not (_TWO_MEANINGS.fullmatch(_in_snake_case(name)) and re.fullmatch("[a-z_]+", str(value)))
    name = _in_snake_case(name)
    if not isinstance(value, str) or _VOCABULARY_TOKEN.fullmatch(value):
        return False
    if name == "token":
        return len(value) >= _SHORTEST or value.startswith("hf_")
    return f"_{name}".endswith(("_token", "_key")) and bool(_RANDOM.search(value))


def redacted(text: str, secrets: Collection[str] = ()) -> str:
    """The text without these secrets, and without any that its addresses, headers and commands show."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    text = without_secrets(text)
    for pattern in _IN_TEXT if re.search(MAY_HOLD_SECRET, text) else ():
        text = re.sub(pattern, lambda found: _hiding(found, "secret"), text)
    return text


def _hiding(found: re.Match[str], group: str) -> str:
    return found.string[found.start() : found.start(group)] + HIDDEN + found.string[found.end(group) : found.end()]


def without_secret_options(options: Any, secrets: Collection[str] = ()) -> Any:
    """JSON values with each secret option left out, at any depth, and each text redacted."""
    if isinstance(options, Mapping):
        return {
            name: value if name in _KEYED_BY_TEXT else without_secret_options(value, secrets)
            for name, value in options.items()
            if not is_secret(name, value)
        }
    if isinstance(options, list | tuple):
        items = list(options)
        # As in a command's words, or a header's name and value.
        after = {at + 1 for at, item in enumerate(items) if _announces_secret(item)}
        return [HIDDEN if at in after else without_secret_options(item, secrets) for at, item in enumerate(items)]
    if isinstance(options, str):
        # A proxy may be written with no scheme.
        return redacted(re.sub(r"^[\w.%-]+:\S+@(?=[\w.-]+:\d+/?$)", "", options), secrets)
    return options


def options_of(model: BaseModel) -> dict[str, Any]:
    """A model's options, with those that it keeps out of its dumps, as it may a secret."""
    return dict(model) | model.model_dump(by_alias=True)


def masked(written: Any, validated: Any) -> Any:
    """Options as they were written, with `HIDDEN` wherever their model holds a `SecretStr` or the like."""
    if isinstance(written, Mapping) and isinstance(validated, Mapping):
        return {name: masked(value, validated.get(name)) for name, value in written.items()}
    return HIDDEN if _has_secret_type(validated) else written


def _has_secret_type(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_secret_type, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, _SECRET_TYPES)


def _announces_secret(item: Any) -> bool:
    return isinstance(item, str) and bool(re.fullmatch(rf"(?i:--[\w-]*{_WORD}|x-[\w-]*key)|Authorization", item))


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, _SECRET_TYPES):
        yield from _texts_in(value.get_secret_value())
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)
    elif isinstance(value, str | int | bytes):
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        yield from (text, re.sub(r"(?i)^(?:bearer|basic|token) +", "", text))


def secrets_in(options: Any) -> set[str]:
    """The values of the secret options, to be looked for in what a stage says or writes."""
    if isinstance(options, _SECRET_TYPES):
        return {text for text in _texts_in(options) if len(text) >= _SHORTEST}
    if isinstance(options, list | tuple):
        return set().union(*map(secrets_in, options))
    if not isinstance(options, Mapping):
        return set()
    return set().union(
        *(
            secrets_in(Secret(value) if is_secret(name, value) else value)
            for name, value in options.items()
            if name not in _KEYED_BY_TEXT
        )
    )


def secrets_in_environment() -> set[str]:
    """The secrets in environment variables, which a failing command may repeat. A path only says where one is kept."""
    return {secret for secret in secrets_in(os.environ) if not os.path.exists(secret)}
