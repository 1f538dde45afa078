import pytest
from widgets.lab import jupyterlab


@pytest.fixture(scope="session")
def lab():
    with jupyterlab() as lab:
        yield lab
