import os
from pathlib import Path

import pytest
from hypothesis import settings

import tfagegender
from tests.helpers import TINY_CONFIG, write_synthetic_labels
from tfagegender.core.runtime_setup import import_tensorflow

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Two test processes share the cores, and the networks here are too small to gain from more threads.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
import_tensorflow()


@pytest.fixture(scope="session", autouse=True)
def feature_cache_directory(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    os.environ["TFAGEGENDER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def image_root():
    if not os.environ.get("TFAGEGENDER_PHOTOS"):
        pytest.skip("set TFAGEGENDER_PHOTOS to the directory of real photos")
    return Path(os.environ["TFAGEGENDER_PHOTOS"])


@pytest.fixture(scope="session")
def labels_file(tmp_path_factory):
    """A CSV of 100 synthetic images of 50 subjects. The first ten rows have no ear."""
    return write_synthetic_labels(tmp_path_factory.mktemp("heads"), subject_count=50, missing_ear_count=10)


@pytest.fixture(scope="session")
def prepare_synthetic(labels_file, tmp_path_factory):
    def prepare(source=labels_file, **options):
        directory = tmp_path_factory.mktemp("data") / "data"
        defaults = {"age_groups": "0-19,20-49,50+", "crop_size": 32, "locate_ears": False}
        tfagegender.prepare(source, directory, **defaults | options)
        return directory

    return prepare


@pytest.fixture(scope="session")
def prepared_data(prepare_synthetic):
    return prepare_synthetic()


@pytest.fixture(scope="session")
def trained_run(prepared_data, tmp_path_factory):
    """A finished feature-fusion run."""
    directory = tmp_path_factory.mktemp("run") / "run"
    tfagegender.train(
        prepared_data,
        directory,
        **TINY_CONFIG | {"fusion": "feature", "epochs": 6, "center_loss": 0.01, "report": True},
    )
    return directory
