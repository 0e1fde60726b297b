import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "search", settings.get_profile("seeded"), derandomize=False, max_examples=1500
)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public reference data. The response is the first column of each CSV."""
    folder = os.environ.get("RIDGESOLVE_REFERENCE_DATA")
    if not folder:
        pytest.skip("RIDGESOLVE_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)
