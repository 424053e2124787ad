import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder with `lidc/`, `luna16/` and `luna16-cubes/`."""
    if not os.environ.get("ALKUNET_TEST_DATA"):
        pytest.skip("needs the real data: set ALKUNET_TEST_DATA to their folder")
    return Path(os.environ["ALKUNET_TEST_DATA"]).resolve()
