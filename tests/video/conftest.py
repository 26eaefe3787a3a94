import cv2
import pytest

from tfagegender import Predictor
from tfagegender.core.images import LazyImage


@pytest.fixture(scope="session")
def default_predictor():
    return Predictor(ears=False)


@pytest.fixture(scope="session")
def heads(image_root):
    """Two heads of 120x150 pixels, by gender."""
    names = {"female": "001_02", "male": "004_02"}
    paths = {gender: image_root / f"london/neutral_left_3quarter/{name}.jpg" for gender, name in names.items()}
    return {gender: LazyImage(path).resize(200)[20:170, 40:160] for gender, path in paths.items()}


@pytest.fixture(scope="session")
def backgrounds(image_root):
    """Two images of 480x240 pixels without a face."""
    paths = sorted(image_root.glob("wild/no_faces/*"))[:2]
    return [cv2.resize(LazyImage(path).get_pixels(), (480, 240)) for path in paths]


@pytest.fixture(scope="session")
def portraits(image_root):
    """Ten people in one pose on one backdrop. The appearance model was fitted without the even indices."""
    paths = sorted(image_root.glob("london/neutral_left_3quarter/*"))[:20:2]
    return [LazyImage(path).resize(224) for path in paths]
