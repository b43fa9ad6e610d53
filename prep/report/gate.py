"""`--fail-on`: turning findings into an exit status. What was not checked never counts as having passed."""

from collections.abc import Iterable, Mapping, Sequence

from prep.checks import CHECKS, check_names
from prep.core.errors import PrepError
from prep.report.wording import plural

_REJECTED = "rejected"
_SEVERITIES = {"error": ("error",), "warning": ("error", "warning"), "any": ("error", "warning", "note")}


def gate_names(given: Iterable[str] | None) -> list[str]:
    return check_names(given or (), (*_SEVERITIES, _REJECTED))


def enforce(
    names: Sequence[str], counts: Mapping[str, int | None] | None, rejected: int, gaps: Sequence[str] = ()
) -> None:
    """Raise `PrepError` if a named check, or one of a named severity, did not pass.

    `counts` has the flagged rows of each check that ran, and is None if the checks broke down.
    """
    if counts is None:
        if names:
            raise PrepError("--fail-on: the checks broke down, so nothing is known. The notes say why.")
        return
    severities = {severity for name in names for severity in _SEVERITIES.get(name, ())}
    chosen = [name for name, check in CHECKS.items() if name in names or check.severity in severities]
    causes = [f"{name} flags {plural(count, 'row')}." for name in chosen if (count := counts.get(name))]
    causes += [f"{name} broke down; the notes say why." for name in chosen if counts.get(name, 0) is None]
    if unrun := [name for name in names if name in CHECKS and name not in counts]:
        causes.append(f"{', '.join(unrun)} could not run on these rows; the report says what is needed.")
    if _REJECTED in names and rejected:
        causes.append(f"{plural(rejected, 'row')} rejected.")
    if severities:
        # Nothing tells how grave the findings of a check that cannot be loaded would be.
        causes += [*gaps, *filter(None, map(CHECKS.fault, CHECKS.registered()))]
    if causes:
        raise PrepError(f"--fail-on: {' '.join(causes)}")
