import numpy as np
import pytest


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def normal(random):
    return lambda *shape: random.standard_normal(shape).astype("float32")
