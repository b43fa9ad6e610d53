"""A real Ray cluster in network and process namespaces of its own, so it reaches nothing and cannot outlive us."""

import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6379"
_AS_ROOT = os.geteuid() == 0
_UNSHARE = ["unshare", *([] if _AS_ROOT else ["--map-root-user"]), "--net", "--pid", "--fork", "--mount-proc"]
_LOOPBACK_UP = "ip link set lo up"
_KEEPER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for line in sys.stdin:
    cpus, gpus = map(int, line.split())
    head = {} if cluster.head_node else {"gcs_server_port": 6379}
    cluster.add_node(num_cpus=cpus, num_gpus=gpus, node_ip_address="127.0.0.1", include_dashboard=False, **head)
    print("joined", flush=True)
"""


def can_isolate():
    try:
        return subprocess.run([*_UNSHARE, *_LOOPBACK_UP.split()], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextmanager
def isolated():
    with ExitStack() as stack:
        # Ray's sockets need a short path.
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        # Where it finds this file, Ray asks no cloud metadata service which cloud it is on.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        # When its input closes this shell ends, and the kernel kills all else in its namespace.
        command = [*_UNSHARE, "bash", "-c", f"{_LOOPBACK_UP} && echo up && read"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        stack.enter_context(holder)
        assert holder.stdout.readline() == b"up\n"
        yield Network(psutil.Process(holder.pid).children()[0].pid, home)


class Network:
    def __init__(self, pid, home):
        self.pid, self.home = pid, home
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Ray then binds to 127.0.0.1, and does not look for its outside address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "300",
        }

    def enter(self):
        """The start of a command that runs inside."""
        user = [] if _AS_ROOT else ["--user", "--preserve-credentials"]
        return ["nsenter", f"--target={self.pid}", *user, "--net", "--pid", "--mount", "env", f"--chdir={self.home}"]

    def start(self, *command, **variables):
        return subprocess.Popen(
            [*self.enter(), *map(str, command)],
            env=self._environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, **variables):
        process = self.start(*command, **variables)
        output, errors = process.communicate(timeout=120)
        return subprocess.CompletedProcess(command, process.returncode, output, errors)


class Cluster:
    """`own_disk` is a pair of folders: the nodes see the first in place of the second."""

    def __init__(self, network, own_disk=None):
        mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "sh"]
        self._keeper = network.start(*([*mount, *own_disk] if own_disk else []), sys.executable, "-c", _KEEPER)

    def add_node(self, cpus, gpus=0):
        """Returns the process that the node's workers descend from. The first node is the head.

        Ray takes `gpus` on trust, and hands them out as values of CUDA_VISIBLE_DEVICES.
        """
        before = processes_of(self._keeper)
        print(cpus, gpus, file=self._keeper.stdin, flush=True)
        assert "joined\n" in self._keeper.stdout, self._keeper.stderr.read()
        return next(
            process
            for process in processes_of(self._keeper)
            if process not in before and fact_of(process, "name") == "raylet"
        )


def processes_of(parent):
    return psutil.Process(parent.pid).children(recursive=True)


def fact_of(process, name):
    """None once the process has ended, which it may do at any moment."""
    with suppress(psutil.NoSuchProcess):
        return process.as_dict([name])[name]
    return None


def kill(parent):
    """All of its processes at once, as when a machine is pre-empted."""
    for process in [parent, *processes_of(parent)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
