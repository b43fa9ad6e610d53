import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real recordings that PREP_TEST_DATA names."""
    if not os.environ.get("PREP_TEST_DATA"):
        pytest.skip("PREP_TEST_DATA is not set")
    folder = Path(os.environ["PREP_TEST_DATA"]).resolve()
    assert folder.is_dir(), f"PREP_TEST_DATA names {folder}, which is not a folder"
    return folder
