import gc
import importlib

import pytest
from tiny_models import clips_pipeline, run


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    """Tiny models gain nothing from more, and other tests run beside these."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        # The tests compare runs bit for bit, which a GPU does not promise.
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield
    torch.set_num_threads(before)


@pytest.fixture(scope="package", autouse=True)
def quick_collections():
    """Accelerate collects garbage before each run, and visiting all that is imported takes longer than a tiny run."""
    importlib.import_module("prep.train.trainer.loop")
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """A pipeline and its group-norm model, which has barely moved from random and so says something for any input."""
    pipeline = clips_pipeline(tmp_path_factory.mktemp("trained"))
    return pipeline, run(pipeline)
