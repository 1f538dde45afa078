import pytest
from widgets.lab import jupyterlab


@pytest.fixture(scope="package")
def lab():
    with jupyterlab() as lab:
        yield lab
