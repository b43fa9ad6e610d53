"""Joining a Ray cluster, or starting a private one."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal
from urllib.parse import urlsplit

from prep.core.errors import PrepError, how_to_install
from prep.executors.cpus import usable_cpus

try:
    import ray
except ImportError:
    raise PrepError(f"The ray executor needs Ray, which is not installed. {how_to_install('ray')}") from None

_CONNECT_SECONDS = 10


@contextmanager
def ray_session(address: str | None, workers: int | None) -> Iterator[Literal["borrowed", "joined", "private"]]:
    """Connect to Ray, and yield the kind of session. A `borrowed` one is the caller's, and is left open."""
    if ray.is_initialized():
        joined = ray.get_runtime_context().gcs_address
        if address not in (None, "auto", joined):
            raise PrepError(f"This process already uses the Ray cluster at {joined}, so it cannot join {address}.")
        yield "borrowed"
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address
    try:
        if address == "local" or not _join(address):
            _start_private(workers or usable_cpus())
            yield "private"
        else:
            yield "joined"
    finally:
        ray.shutdown()


def _join(address: str | None) -> bool:
    """Join a running cluster. Returns False if no address was given and this machine is in none."""
    if address not in (None, "auto"):
        _check_reachable(str(address))
    try:
        ray.init(address or "auto", logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError) as error:
        if address is None and isinstance(error, ConnectionError) and "Could not find any running" in str(error):
            return False
        raise PrepError(
            f"Cannot join the Ray cluster. Run prep on one of its nodes, with the same Ray and Python. {error}"
        ) from None
    return True


def _check_reachable(address: str) -> None:
    """Raise unless something listens at the address. Ray itself retries a wrong one for many minutes."""
    try:
        place = urlsplit(f"//{address}")
        if not place.hostname or not place.port or place.path:
            raise ValueError(address)
        socket.create_connection((place.hostname, place.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise PrepError(
            f"The Ray address '{address}' must be the head's HOST:PORT, as `ray start --head` prints it, or 'auto'. "
            "Run prep on a node of the cluster, or through `ray job submit`."
        ) from None
    except OSError as error:
        raise PrepError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None


def _start_private(cpus: int) -> None:
    """Start a cluster on loopback, with no dashboard process.

    Ray has no public switch for either. Its dashboard process would query cloud metadata services even with the
    dashboard and usage statistics off.
    """
    from unittest.mock import patch

    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init("local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR)
