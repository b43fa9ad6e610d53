import json
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from cluster.loopback import ADDRESS, Cluster, can_isolate, fact_of, isolated, kill, processes_of
from corpora import PREP, ROOT, command, rejected, write_clips, write_pipeline
from killing import wait_for
from pipeline import batch_stages

import prep

STAGES = ["clean_text", "load_audio", "tokenize", "estimate_buckets"]
needs_namespaces = pytest.mark.skipif(not can_isolate(), reason="cannot make a network namespace")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two nodes, which see `theirs` where the driver sees `unshared`."""
    if not can_isolate():
        pytest.skip("cannot make a network namespace")
    theirs, unshared = tmp_path_factory.mktemp("theirs"), tmp_path_factory.mktemp("unshared")
    with isolated() as network:
        add_node = Cluster(network, (theirs, unshared)).add_node
        nodes = [add_node(cpus=1), add_node(cpus=1)]
        yield SimpleNamespace(network=network, nodes=nodes, add_node=add_node, theirs=theirs, unshared=unshared)


def on_ray(pipeline, *options):
    return [*PREP, "run", pipeline, "--executor", "ray", "--address", ADDRESS, "--json", *options]


def local_version(pipeline):
    return json.loads(command("run", pipeline, "--output", pipeline.parent / "local", "--json").stdout)["version"]


def probed(folder, rows, **settings):
    shutil.copy(Path(__file__).with_name("own_stages.py"), folder)
    (folder / "marks").mkdir()
    return write_pipeline(folder, rows, [*STAGES, {"own_stages:Probe": {"marks": folder / "marks"}}], **settings)


def marks(folder):
    return list((folder / "marks").iterdir())


def busy_workers(cluster):
    processes = [process for node in cluster.nodes for process in processes_of(node)]
    return [process for process in processes if fact_of(process, "name") == "ray::serve"]


def refusal(ran):
    assert (ran.returncode, ran.stdout) == (1, ""), ran.stderr
    assert "Traceback" not in ran.stderr
    return ran.stderr.splitlines()[-1]


def test_the_version_is_the_local_one_though_a_node_dies_and_another_joins(cluster, tmp_path):
    rows = write_clips(tmp_path, 60)
    (tmp_path / "7.wav").write_bytes(b"not audio")
    (tmp_path / "8.wav").unlink()
    pipeline = probed(tmp_path, rows)
    (tmp_path / "hold").touch()
    driver = cluster.network.start(*on_ray(pipeline))
    wait_for(lambda: len(marks(tmp_path)) == 2)
    kill(cluster.nodes.pop())
    cluster.nodes.append(cluster.add_node(cpus=1))
    # The survivor is still held, so only the new node can make another mark.
    wait_for(lambda: len(marks(tmp_path)) == 3)
    (tmp_path / "hold").unlink()
    output, errors = driver.communicate(timeout=60)
    assert driver.returncode == 0, errors
    built = json.loads(output)
    assert len(marks(tmp_path)) > 58
    assert (built["version"], built["decoded"]["audio"]) == (local_version(pipeline), 59)
    assert rejected(built["path"]).keys() == {"clip7", "clip8"}


def test_the_sample_pipeline_with_its_folders_of_frames(cluster, tmp_path):
    pipeline = ROOT / "pipelines" / "av_asr.yaml"
    ran = cluster.network.run(*on_ray(pipeline, "--output", tmp_path / "ray"))
    assert ran.returncode == 0, ran.stderr
    built, local = json.loads(ran.stdout), prep.run(pipeline, output=tmp_path / "local", workers=0)
    assert (built["version"], built["decoded"]) == (local.version, local.decoded)


def test_a_crash_or_a_hang_costs_only_its_row(cluster, tmp_path):
    rows = write_clips(tmp_path, 30)
    rows[3]["id"], rows[25]["id"] = "crash", "hang"
    ran = cluster.network.run(*on_ray(probed(tmp_path, rows, hang_seconds=1)))
    assert ran.returncode == 0, ran.stderr
    reasons = {name: row["reason"] for name, row in rejected(json.loads(ran.stdout)["path"]).items()}
    assert reasons == {"crash": "crashed", "hang": "timed_out"}


def test_a_gpu_step_gets_one_process_for_each_gpu_and_a_crash_costs_only_its_row(cluster, tmp_path):
    rows = write_clips(tmp_path, 80)
    rows[40]["id"] = "crash"
    shutil.copy(batch_stages.__file__, tmp_path)
    stage = {"batch_stages:Batched": {"log": tmp_path / "log", "gpu": True, "meet": 2}}
    pipeline = write_pipeline(tmp_path, rows, ["load_audio", stage])
    cluster.add_node(cpus=0, gpus=2)
    ran = cluster.network.run(*on_ray(pipeline))
    assert ran.returncode == 0, ran.stderr
    built, (setups, batches) = json.loads(ran.stdout), batch_stages.calls(tmp_path)
    assert list(rejected(built["path"])) == ["crash"]
    assert sorted(setup["gpu"] for setup in setups[:2]) == ["0", "1"]
    # A process sets up once, is replaced only when it dies, and keeps its GPU.
    deaths = sum("crash" in batch["ids"] for batch in batches)
    assert len({setup["pid"] for setup in setups}) == len(setups) <= 2 + deaths
    assert {(batch["pid"], batch["gpu"]) for batch in batches} <= {(setup["pid"], setup["gpu"]) for setup in setups}
    assert built["version"] == local_version(pipeline)


IN_SESSION = """
import json, pathlib, sys, prep, ray
ray.init(sys.argv[1], log_to_driver=False)
for pipeline, output in json.loads(sys.argv[2]):
    try:
        print(prep.run(pipeline, output=output, executor="ray").version)
    except prep.PrepError as error:
        print(error)
print(ray.is_initialized())
"""


def test_nodes_that_see_other_files_stop_the_run_and_the_callers_session_stays_open(cluster, tmp_path):
    def pipeline(name):
        return write_pipeline(cluster.unshared / name, write_clips(cluster.unshared / name, 3), max_unreadable=1)

    write_clips(cluster.theirs / "stale", 3, seconds=0.6)
    write_clips(cluster.theirs / "copied", 3)
    rows = write_clips(tmp_path, 3)
    rows[1]["id"] = "complain"
    runs = [(pipeline(name), tmp_path / name) for name in ("absent", "stale", "copied")]
    runs += [(runs[-1][0], cluster.unshared / "store"), (probed(tmp_path, rows), tmp_path / "build")]
    ran = cluster.network.run(sys.executable, "-c", IN_SESSION, ADDRESS, json.dumps(runs, default=str))
    assert ran.returncode == 0, ran.stderr
    absent, stale, copied, store, complaint, still_open = ran.stdout.splitlines()
    assert ".wav fails there (there is no such file), but not on the driver" in absent
    assert ".wav holds other bytes there" in stale
    assert copied == prep.run(runs[2][0], workers=0).version
    assert f"the store {cluster.unshared / 'store'} is not the driver's" in store
    assert complaint.endswith("(127.0.0.1): The probe needs a model.")
    assert still_open == "True"
    assert [path.parts[-2] for path in tmp_path.glob("*/versions")] == ["copied"]


def test_nodes_with_other_code_are_refused(cluster, tmp_path):
    shutil.copytree(Path(prep.__file__).parent, tmp_path / "other" / "prep")
    with open(tmp_path / "other" / "prep" / "columns.py", "a") as file:
        file.write("# Another release.\n")
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 3))
    message = refusal(cluster.network.run(*on_ray(pipeline), PYTHONPATH=str(tmp_path / "other")))
    assert message.startswith("Error: On the node ")
    assert "prep is " in message

    folder = cluster.unshared / "own"
    rows = [row | {"audio": tmp_path / row["audio"]} for row in write_clips(tmp_path, 3)]
    folder.mkdir()
    ran = cluster.network.run(*on_ray(probed(folder, rows), "--output", tmp_path / "build"))
    assert "the module own_stages is (not found) there" in refusal(ran)


INTERRUPTED = """
import sys, time, prep, ray
ray.init(sys.argv[1], log_to_driver=False)
try:
    prep.run(sys.argv[2], executor="ray", workers=1)
except KeyboardInterrupt:
    print("interrupted", flush=True)
    time.sleep(60)
"""


def test_ctrl_c_cancels_tasks_even_where_the_session_lives_on(cluster, tmp_path):
    pipeline = probed(tmp_path, write_clips(tmp_path, 40))
    (tmp_path / "hold").touch()
    with cluster.network.start(sys.executable, "-c", INTERRUPTED, ADDRESS, pipeline) as driver:
        wait_for(lambda: marks(tmp_path))
        assert len(busy_workers(cluster)) == 1
        psutil.Process(driver.pid).children()[0].send_signal(signal.SIGINT)
        assert driver.stdout.readline() == "interrupted\n"
        wait_for(lambda: not busy_workers(cluster), seconds=10)
        assert len(marks(tmp_path)) == 1
        kill(driver)


@needs_namespaces
def test_with_no_cluster_a_private_one_is_started_and_stopped(tmp_path):
    pipeline = probed(tmp_path, write_clips(tmp_path, 3))
    (tmp_path / "hold").touch()
    with isolated() as network:
        assert "No Ray cluster answers at" in refusal(network.run(*on_ray(pipeline)))
        assert "HOST:PORT" in refusal(network.run(*on_ray(pipeline, "--address", f"ray://{ADDRESS}")))
        driver = network.start(*PREP, "run", pipeline, "--executor", "ray", "--workers", "1", "--json")
        wait_for(lambda: marks(tmp_path), seconds=60)
        started = processes_of(driver)
        # It is this process that would query cloud metadata services.
        assert not any("dashboard.py" in " ".join(fact_of(process, "cmdline") or ()) for process in started)
        (tmp_path / "hold").unlink()
        output, errors = driver.communicate(timeout=60)
        assert driver.returncode == 0, errors
        assert psutil.wait_procs(started, timeout=10)[1] == []
    assert json.loads(output)["version"] == local_version(pipeline)


def test_ray_is_imported_only_when_asked_for(tmp_path):
    (tmp_path / "ray.py").write_text("raise ImportError")
    pipeline = write_pipeline(tmp_path, write_clips(tmp_path, 3))
    assert command("run", pipeline, cwd=tmp_path).returncode == 0
    assert "pip install 'ray" in refusal(command("run", pipeline, "--executor", "ray", cwd=tmp_path))


@pytest.mark.parametrize(
    ("options", "message"), [({"executor": "Rey"}, "Did you mean 'ray'"), ({"address": ADDRESS}, "--executor ray")]
)
def test_mistaken_options(tmp_path, options, message):
    with pytest.raises(prep.PrepError, match=message):
        prep.run(write_pipeline(tmp_path, write_clips(tmp_path, 1)), **options)
