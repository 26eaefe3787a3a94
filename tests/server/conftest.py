import pytest

from tests.server.helpers import run_server_thread
from tfagegender import Predictor


@pytest.fixture(scope="session")
def predictor():
    return Predictor(workers=1)


@pytest.fixture(scope="module")
def server(predictor):
    with run_server_thread(predictor, max_megabytes=1, max_megapixels=4) as running_server:
        yield running_server
