"""Telling a refusal from an outage, in the exceptions of s3fs, gcsfs and adlfs, with none of them imported."""

import errno
import os
import re
from http import HTTPStatus

import fsspec

from prep.core.addresses import SCHEMES, without_secrets
from prep.core.errors import how_to_install
from prep.io.remote.client import Changed, Refused, RemoteError

_SECRET_NAME = re.compile(r"(?i)key|secret|token|password|credential|connection_string")
_NO_CREDENTIALS = {
    *("NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "NoAuthTokenError", "InvalidConfigError"),
    *("CredentialRetrievalError", "TokenRetrievalError", "SSOError", "LoginError", "ConfigParseError"),
    *("DefaultCredentialsError", "RefreshError", "NonRetryableError", "ClientAuthenticationError"),
}
# S3 answers these with 400, and so with no word at all where the request was a HEAD.
_BAD_TOKEN = re.compile(r"\((400|ExpiredToken|InvalidToken|TokenRefreshRequired)\)|credentials are still expired")
# Answers below 500 that another attempt may not get.
_TRANSIENT_STATUSES = (408, 410, 412, 425, 429, 499)
_TRANSIENT = re.compile(
    r"(?i)digest|md5|mismatch|timeout|incomplete|OperationAborted|Conflict\)|InvalidPart|PendingCopy"
)
_GCS_STATUSES = {"Forbidden": HTTPStatus.FORBIDDEN, "Bad Request": HTTPStatus.BAD_REQUEST}
_WHERE = {
    "s3": "AWS_ACCESS_KEY_ID or AWS_PROFILE",
    "gcs": "GOOGLE_APPLICATION_CREDENTIALS or `gcloud auth application-default login`",
    "azure": "the AZURE_STORAGE_ variables or `az login`",
}


def _status(error: BaseException) -> int:
    """The HTTP status behind an exception, or 0."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    # Azure's SDK, then gcsfs, which keeps some only as the first word of a message.
    status = getattr(error, "code" if type(error).__name__ == "HttpError" else "status_code", None)
    return int(status or _GCS_STATUSES.get(str(error).partition(":")[0], 0))


def cause(error: Exception) -> str:
    """Describe an error without secrets. Servers quote a refused key, and clients the endpoint's password."""
    text = without_secrets(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    for settings in (os.environ, *fsspec.config.conf.values()):
        for name, value in settings.items():
            if _SECRET_NAME.search(name) and isinstance(value, str) and len(value) >= 8:
                text = text.replace(value, "***")
    # gcsfs has the request before the server's words, and Azure its code after them.
    first = re.sub(rf"^({'|'.join(_GCS_STATUSES)}): .*\n(?=.)", "", text).strip().partition("\n")[0]
    code = "".join(f"{code}: " for code in re.findall(r"(?m)^ErrorCode:(?!None)(\w+)", text))
    return code + "".join(filter(str.isprintable, first)).rstrip(".:")


def refusal(url: str, error: Exception, what: str = "access was refused") -> Refused:
    where = _WHERE[SCHEMES[url.partition(":")[0]]]
    return Refused(
        f"{url}: {what} ({cause(error)}). Check the credentials ({where}), and that they have the permissions "
        "in docs/object-storage.md. Telling a folder or a missing object takes permission to list."
    )


def permanent(url: str, error: Exception) -> Exception | None:
    """Return the error to raise, or None if a retry may succeed."""
    # s3fs turns botocore's errors into those of files.
    origin = error.__cause__ or error
    status, text = _status(error) or _status(origin), f"{error} {origin}"
    kinds = {kind.__name__ for each in (error, origin) for kind in type(each).__mro__}
    if isinstance(error, ImportError):
        advice = how_to_install(SCHEMES[url.partition(":")[0]])
        return RemoteError(f"{url} needs {error.name}, which is not installed. {advice}")
    if isinstance(error, FileNotFoundError) or status == HTTPStatus.NOT_FOUND:
        return FileNotFoundError(errno.ENOENT, "there is no such object or bucket", url)
    if "FileExpired" in kinds:
        return Changed(url)
    if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        return FileNotFoundError(errno.ENOENT, "the object is cut short", url)
    # Google's token service says when the fault is its own.
    if getattr(origin, "retryable", False):
        return None
    is_denied = isinstance(error, PermissionError) or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    if is_denied or kinds & _NO_CREDENTIALS or _BAD_TOKEN.search(text):
        return refusal(url, error)
    is_rejected = 400 <= status < 500 and status not in _TRANSIENT_STATUSES and not _TRANSIENT.search(text)
    if is_rejected or "ParamValidationError" in kinds or "requester pays" in text:
        return RemoteError(f"{url}: the request was rejected ({cause(error)}).")
    return None
