import json
import os
import socket
import subprocess
import sys

from tiny_models import batches, clips_pipeline

from prep.train import evaluate


def test_two_processes_see_every_row_once(tmp_path):
    pipeline = clips_pipeline(tmp_path, count=13, steps=None, epochs=1, log_batches=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launch, f"--master-port={port}", "-m", "prep", "train", pipeline, "--json", "--set=train.device=cpu"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | loopback, timeout=600)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    first, second = (batches(result["path"], rank) for rank in (0, 1))
    assert len(first) == len(second) == result["steps"]
    assert sorted(name for batch in first + second for name in batch["ids"]) == sorted(f"clip{n}" for n in range(13))
    assert result["eval"].items() <= evaluate(pipeline, result["path"]).summary.items()
