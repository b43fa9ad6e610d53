"""Telling addresses from paths, and keeping credentials out of them."""

import re

from prep.core.errors import BadAddress
from prep.core.regex import Regex

# The provider of each. Other schemes are never opened, so a stranger's manifest cannot call web addresses.
SCHEMES = {
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "azure", "abfs", "abfss", "wasb", "wasbs"], "azure"),
}
_URL = Regex(r"[a-z][a-z0-9]*://")
# `Path` folds the two slashes into one.
_BUCKET = Regex(rf"(?i)({'|'.join(SCHEMES)}):/+(.*)", re.DOTALL)
# Both are for Python and for Arrow. A secret key may hold slashes, but a port is no password.
_LOGIN = r"(://)[^/\s:@]*:(?:[^/\s]*|[0-9]*[^\s/@:0-9][^\s@:]*)@"
_SIGNED = (
    r"(?i)(://[^\s?]*)\?(?:[^\s'\"]*&)?"
    r"[\w-]*(?:signature|sig|token|credential|secret|password|accesskeyid|api_?key)=[^\s'\"]*"
)
SECRETS = (_LOGIN, _SIGNED)
"""Patterns whose first group is the part to keep."""


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def azure_host(url: str) -> str | None:
    """The account that an Azure address names, as in CONTAINER@HOST/PATH and HOST/CONTAINER/PATH."""
    scheme, _, authority, *_ = url.split("/", 3)
    # A container's name has no dot.
    if SCHEMES.get(scheme[:-1]) == "azure" and ("@" in authority or "." in authority):
        return authority.rpartition("@")[2].lower()
    return None


def split_bucket(url: str) -> tuple[str, str]:
    """The address of the bucket or container, and the key in it."""
    slashes = 4 if azure_host(url) and "@" not in url.split("/", 3)[2] else 3
    parts = url.split("/", slashes)
    return "/".join(parts[:slashes]), "".join(parts[slashes:])


def bucket_name(root: str) -> str:
    """The name in the address of a bucket or container."""
    return root.rpartition("/")[2].partition("@")[0]


def without_secrets(text: str) -> str:
    """Drops `user:password@` and signed query strings from any address in the text."""
    for pattern in SECRETS if "://" in text else ():
        text = re.sub(pattern, r"\1", text)
    return text


def bucket_address(written: str) -> str | None:
    """The tidy address of what a user typed, or None if it is a path on this machine."""
    if (shown := without_secrets(written)) != written:
        raise BadAddress(
            f"{shown} was given with credentials, which would end up in versions and logs. "
            "Take them out, and set them in the environment, as in AWS_SECRET_ACCESS_KEY or AZURE_STORAGE_SAS_TOKEN"
        )
    if not (found := _BUCKET.fullmatch(written)):
        if is_url(written) and not written.startswith("file://"):
            raise BadAddress(f"{written}: {unsupported(written)}")
        return None
    if re.match(r"[^/]*:.*@", found[2]) or re.search(_SIGNED, f"://{found[2]}"):
        return bucket_address(f"{found[1]}://{re.sub(r'^[^/]*:.*@', 'user:password@', found[2])}")
    address = f"{found[1].lower()}://{found[2]}"
    if bucket_name(split_bucket(address)[0]).lower() in ("", azure_host(address) if "@" not in address else ""):
        raise BadAddress(f"{written} names no bucket")
    return address


def unsupported(url: str) -> str:
    """Say why an address cannot be opened."""
    if found := re.match(r"https://([^/.]+)\.(?:blob|dfs)\.(core\.[^/]+)/([^/?]+)([^?]*)", url):
        return f"prep takes this Azure address as abfss://{found[3]}@{found[1]}.dfs.{found[2]}{found[4]}"
    return f"prep reads files and buckets (s3://, gs://, az://), and does not download from {url.partition(':')[0]}://"
