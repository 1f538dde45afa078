import pytest
from views.lab import jupyterlab


@pytest.fixture(scope="session")
def lab():
    with jupyterlab() as lab:
        yield lab
