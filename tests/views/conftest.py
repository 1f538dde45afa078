import pytest
from views.lab import jupyterlab


@pytest.fixture(scope="module")
def lab():
    with jupyterlab() as lab:
        yield lab
