import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data() -> Path:
    """The folder of real frames and DICOM files, which is not part of the project."""
    if not (folder := os.environ.get("HAUSTRA_TEST_DATA")):
        pytest.skip("HAUSTRA_TEST_DATA does not name the folder of evaluation data")
    return Path(folder)
