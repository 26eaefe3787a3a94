import shutil

import pytest

from tests.helpers import PORTRAIT
from tfagegender import Predictor


@pytest.fixture(scope="session")
def predictor():
    return Predictor()


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    """The directory `b` with three portraits. Its parent is the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("b/1.jpg", "b/2.jpg", "b/2023/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(PORTRAIT, tmp_path / name)
    return tmp_path / "b"
