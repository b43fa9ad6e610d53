"""What runs on a Ray node. It is sent by value and imports prep late, so it can speak where prep is absent or stale."""

import hashlib
import pickle
import signal
import socket
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata, util
from pathlib import Path
from typing import Any

# Plain values, so they travel with this module.
from prep.core.distribution import DISTRIBUTION
from prep.media import LIBRARIES

_accepted: set[str] = set()


def node_name() -> str:
    import ray

    return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"


def installed(modules: Sequence[str]) -> dict[str, str]:
    """The code that this machine would run. Two checkouts share a release number, so the source counts too."""
    found = {"prep": f"{_release(DISTRIBUTION)} {_source('prep')}"}
    found |= {library: _release(library) for library in LIBRARIES}
    return found | {f"the module {module}": _source(module) for module in modules}


def _release(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _source(module: str) -> str:
    try:
        spec = util.find_spec(module)
    except ImportError:
        spec = None
    if spec is None or spec.origin is None:
        return "(not found)"
    origin = Path(spec.origin)
    files = sorted(origin.parent.rglob("*.py")) if spec.submodule_search_locations else [origin]
    return f"(source {hashlib.sha256(b''.join(file.read_bytes() for file in files)).hexdigest()[:8]})"


def _prepare(expected: Mapping[str, str], modules: Mapping[str, str]) -> str | None:
    """Make this process a worker, or say why it cannot be one."""
    sys.path += [folder for folder in dict.fromkeys(modules.values()) if folder not in sys.path]
    for name, here in installed(list(modules)).items():
        if here != expected[name]:
            return (
                f"{name} is {here} there, but {expected[name]} on the driver. "
                "Every node needs the same installation, and your own stages on the shared file system."
            )
    from prep.core.arrow_start import let_arrow_see_pandas, start_arrow_without_pandas
    from prep.core.user_modules import use_folders

    start_arrow_without_pandas()
    if modules:
        let_arrow_see_pandas()
        use_folders(list(modules.values()))
    from prep.executors.base import become_worker

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    become_worker()
    return None


def serve(run: str, expected: Mapping[str, str], modules: Mapping[str, str], call: bytes) -> tuple[Any, str | None]:
    """Run a pickled call, and return its result or an error message. `modules` maps users' modules to their folders."""
    if run not in _accepted and (failure := _prepare(expected, modules)):
        return None, f"On the node {node_name()}: {failure}"
    _accepted.add(run)
    from prep.core.errors import PrepError
    from prep.executors.base import die_after

    try:
        function, task = pickle.loads(call)
        return function(task), None
    except (PrepError, OSError, ImportError) as error:
        return None, f"On the node {node_name()}: {error}"
    finally:
        die_after(0)


class Server:
    """`serve` as an actor, which keeps its process and its GPU from one call to the next."""

    def __init__(self, run: str, expected: Mapping[str, str], modules: Mapping[str, str]) -> None:
        self._arguments = run, expected, modules

    def start(self) -> None:
        """Returns once Ray has found this actor a place."""

    def serve(self, call: bytes) -> tuple[Any, str | None]:
        return serve(*self._arguments, call)
