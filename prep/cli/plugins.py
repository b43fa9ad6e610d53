"""`prep plugins`."""

from typing import Any

from prep.cli.common import AsJson
from prep.cli.terminal import print_json, print_table, printable
from prep.core.errors import PrepError


def plugins(as_json: AsJson = False) -> None:
    """List the stages, sources, checks and exports that other packages add."""
    from prep.checks import CHECKS
    from prep.export import FORMATS as EXPORTS
    from prep.sources.formats import FORMATS as SOURCES
    from prep.stages import STAGES

    found: list[dict[str, Any]] = [
        {"group": registry.group, "name": name, "package": package, "fault": registry.fault(name)}
        for registry in (STAGES, SOURCES, CHECKS, EXPORTS)
        for name, package in registry.registered().items()
    ]
    if as_json:
        print_json({"plugins": found})
    elif found:
        rows = [[one["group"], one["name"], one["package"], "unusable" if one["fault"] else "ok"] for one in found]
        print_table(["group", "name", "package", "state"], rows)
    else:
        print("No plug-ins are installed.")
    if faults := [printable(one["fault"]) for one in found if one["fault"]]:
        raise PrepError("\n".join(faults))
