import pytest

from tests.helpers import read_csv
from tfagegender import Predictor
from tfagegender.core.images import LazyImage


@pytest.fixture(scope="session")
def default_predictor():
    return Predictor()


@pytest.fixture(scope="session")
def portraits(image_root, default_predictor):
    """The pixels and the result of test heads that show one face, with a confident detection and gender."""
    rows = [row for row in read_csv(image_root / "heads.csv") if row["split"] == "test"][:70]
    images = [LazyImage(image_root / row["path"]).get_pixels() for row in rows]
    faces_by_image = (result["faces"] for result in default_predictor.predict_many(images))
    return [
        (pixels, faces[0])
        for pixels, faces in zip(images, faces_by_image, strict=True)
        if len(faces) == 1 and faces[0]["score"] > 0.88 and max(faces[0]["gender_probabilities"].values()) > 0.9
    ]
