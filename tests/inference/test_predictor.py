"""`Predictor` with the pretrained models, on a public-domain portrait and on real images."""

import base64
import io
import pickle
import threading

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageSequence
from PIL.Image import Transpose

from tests.helpers import PORTRAIT, read_csv
from tests.inference.images import BLANK_IMAGE, PORTRAIT_IMAGE, create_crowd
from tfagegender import Predictor
from tfagegender.core.errors import UserError
from tfagegender.core.geometry import Box
from tfagegender.core.images import LazyImage

TRANSPOSE_BY_ORIENTATION = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_90,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_270,
}


def encode(image, image_format, **options):
    file = io.BytesIO()
    (pillow_heif.from_pillow(image) if image_format == "HEIF" else image).save(
        file, format=image_format, quality=95, **options
    )
    return file.getvalue()


def encode_with_orientation(orientation, image_format="JPEG", image=PORTRAIT_IMAGE):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(image.transpose(TRANSPOSE_BY_ORIENTATION[orientation]), image_format, exif=exif)


LOSSLESS = {
    **{
        image_format: lambda image_format=image_format: encode(PORTRAIT_IMAGE, image_format)
        for image_format in ("PNG", "TIFF", "PPM")
    },
    **{f"PNG, orientation {n}": lambda n=n: encode_with_orientation(n, "PNG") for n in TRANSPOSE_BY_ORIENTATION},
    "TIFF, rotated": lambda: encode_with_orientation(6, "TIFF"),
    "alpha": lambda: encode(PORTRAIT_IMAGE.convert("RGBA"), "PNG"),
    "16 bits": lambda: cv2.imencode(".png", np.asarray(PORTRAIT_IMAGE)[..., ::-1].astype(np.uint16) * 257)[1].tobytes(),
    "array": lambda: np.asarray(PORTRAIT_IMAGE),
    "PIL, rotated": lambda: Image.open(io.BytesIO(encode_with_orientation(8, "PNG"))),
}
LOSSY = {
    **{
        image_format: lambda image_format=image_format: encode(PORTRAIT_IMAGE, image_format)
        for image_format in ("JPEG", "WEBP", "HEIF")
    },
    **{f"JPEG, orientation {n}": lambda n=n: encode_with_orientation(n) for n in TRANSPOSE_BY_ORIENTATION},
    "WEBP, rotated": lambda: encode_with_orientation(6, "WEBP"),
    "CMYK": lambda: encode(PORTRAIT_IMAGE.convert("CMYK"), "JPEG"),
}


@pytest.mark.parametrize("variant", LOSSLESS)
def test_lossless_encodings_give_identical_results(predictor, variant):
    assert predictor(LOSSLESS[variant]())["faces"] == predictor(np.asarray(PORTRAIT_IMAGE))["faces"] != []


@pytest.mark.parametrize("variant", LOSSY)
def test_lossy_encodings_give_same_box(predictor, variant):
    content = LOSSY[variant]()
    assert np.abs(LazyImage(content).get_pixels() - np.asarray(PORTRAIT_IMAGE, int)).mean() < 3
    (expected,), (face,) = predictor(PORTRAIT)["faces"], predictor(content)["faces"]
    assert Box(*face["box"]).iou(Box(*expected["box"])) > 0.85


def test_recompression_rarely_changes_probabilities(image_root, predictor):
    max_changes = []
    for row in read_csv(image_root / "heads.csv")[:100]:
        image = Image.open(image_root / row["path"])
        before, after = (predictor(source)["faces"] for source in (image, encode(image, "WEBP")))
        if len(before) == len(after) == 1:
            tasks = ("age_probabilities", "gender_probabilities")
            max_changes.append(
                max(abs(p - after[0][task][name]) for task in tasks for name, p in before[0][task].items())
            )
    assert len(max_changes) > 70
    assert np.percentile(max_changes, 95) < 0.1


def test_lossy_encodings_keep_correct_gender_of_clear_faces(image_root, predictor):
    """Compares with the data set's labels, so swapped class names fail it, as does a wrong orientation or channel."""
    rows = [row for row in read_csv(image_root / "side_views.csv") if row["source"] == "london"]
    rows_by_subject = {row["subject"]: row for row in rows}
    encoders = [
        lambda image: encode(image, "JPEG"),
        lambda image: encode(image, "WEBP"),
        lambda image: encode(image.convert("CMYK"), "JPEG"),
        lambda image: encode_with_orientation(6, image=image),
    ]
    for gender in ("female", "male"):
        paths = [image_root / row["path"] for row in rows_by_subject.values() if row["gender"] == gender][:20]
        images = [Image.open(path).resize((340, 340)) for path in paths]
        assert len(images) == 20
        for encoder in encoders:
            genders = [result["faces"][0]["gender"] for result in predictor.predict_many(map(encoder, images))]
            assert genders.count(gender) >= 17


def test_predict_handles_grayscale_and_large_images(predictor):
    assert predictor(encode(PORTRAIT_IMAGE.convert("L"), "JPEG"))["status"] == "ok"
    (small,), (large,) = (
        predictor(image)["faces"] for image in (PORTRAIT_IMAGE, encode(PORTRAIT_IMAGE.resize((3072, 3600)), "JPEG"))
    )
    assert Box(*large["box"]).iou(Box(*(6 * value for value in small["box"]))) > 0.8


def test_ear_model_accuracy_on_full_images_and_ear_crops(image_root):
    rows = [row for row in read_csv(image_root / "side_views.csv") if row["source"] == "london"][::7]
    paths = [image_root / row["path"] for row in rows]
    boxes = [Box(*(float(row[f"ear_{letter}"]) for letter in "xywh")).expand(0.1) for row in rows]
    crops = [LazyImage(path).crop(box, 100) for path, box in zip(paths, boxes, strict=True)]
    for detector, images in ((None, paths), ("none", crops)):
        faces = [result["faces"][0] for result in Predictor("ear", detector=detector).predict_many(images)]
        assert (
            np.mean([f["ear_used"] and f["gender"] == row["gender"] for f, row in zip(faces, rows, strict=True)]) > 0.8
        )


def test_predict_many_copies_reused_buffers(predictor):
    def generate_frames():
        buffer = np.zeros_like(PORTRAIT_IMAGE)
        for image in (PORTRAIT_IMAGE, BLANK_IMAGE, PORTRAIT_IMAGE, BLANK_IMAGE):
            buffer[:] = image
            yield buffer

    PORTRAIT_IMAGE.copy().save(
        animation := io.BytesIO(), "PNG", save_all=True, append_images=[BLANK_IMAGE, PORTRAIT_IMAGE, BLANK_IMAGE]
    )
    for frames in (generate_frames(), ImageSequence.Iterator(Image.open(animation))):
        assert [result["status"] for result in predictor.predict_many(frames)] == ["ok", "no_face"] * 2


def test_predictor_supports_file_objects_pickling_and_bgr(predictor):
    with PORTRAIT.open("rb") as file:
        expected = predictor(file)["faces"]
    assert len(expected) == 1
    assert pickle.loads(pickle.dumps(Predictor(bgr=True)))(cv2.imread(PORTRAIT))["faces"] == expected


def test_age_groups_regroups_same_probabilities(predictor):
    (default_face,), (regrouped,) = (
        candidate(PORTRAIT_IMAGE)["faces"] for candidate in (predictor, Predictor(age_groups="0-49,50+"))
    )
    assert regrouped["age_probabilities"]["50+"] == pytest.approx(
        sum(list(default_face["age_probabilities"].values())[6:]), abs=1e-4
    )
    assert default_face["age_range"][0] <= default_face["age"] == regrouped["age"] <= default_face["age_range"][1]


def test_data_url_is_decoded_and_has_null_path(predictor):
    url = "data:image/jpeg;base64," + base64.b64encode(PORTRAIT.read_bytes()).decode()
    assert predictor(url) == predictor(PORTRAIT) | {"path": None}


def test_predict_many_continues_after_sources_that_raise(predictor):
    class FailingFile(io.BytesIO):
        def read(self, *_):
            raise OSError("Input/output error")

    truncated_image = Image.open(io.BytesIO(PORTRAIT.read_bytes()[:9000]))
    results = list(predictor.predict_many([truncated_image, FailingFile(), 7, PORTRAIT]))
    assert [result["status"] for result in results] == ["unreadable"] * 3 + ["ok"]
    assert "Input/output error" in results[1]["error"]


@pytest.mark.parametrize("model", ["face", "ear"])
def test_results_do_not_depend_on_worker_count(model):
    """The JPEG is large, so faces of different sizes request different decoding resolutions."""
    content = encode(create_crowd([1500, 900, 500, 330, 330], (3600, 1800)), "JPEG")
    serial_predictor, parallel_predictor = (Predictor(model, workers=count, min_face=80) for count in (1, 4))
    expected = serial_predictor(content)
    assert len(expected["faces"]) == 5
    boxes = [face["box"] for face in expected["faces"]]
    assert parallel_predictor(content) == expected
    assert list(parallel_predictor.predict_many([content] * 2)) == [expected] * 2
    assert parallel_predictor(content, boxes) == serial_predictor(content, boxes)


def test_one_call_classifies_crowd_on_all_workers_and_one_face_on_calling_thread(monkeypatch):
    predictor, thread_ids = Predictor(workers=3), set()
    backend, barrier = predictor._backend, threading.Barrier(1)

    def run_backend(views):
        thread_ids.add(threading.get_ident())
        barrier.wait(timeout=60)
        return backend(views)

    monkeypatch.setattr(predictor, "_backend", run_backend)
    predictor(PORTRAIT)
    assert thread_ids == {threading.get_ident()}
    barrier = threading.Barrier(3)
    assert len(predictor(np.asarray(create_crowd([200] * 6, (1200, 240))))["faces"]) == 6
    assert len(thread_ids) == 3


@pytest.mark.parametrize("image", [str(PORTRAIT), np.asarray(PORTRAIT_IMAGE)], ids=["path", "array"])
def test_predict_many_rejects_single_image_before_iteration(predictor, image):
    with pytest.raises(UserError, match="takes several images"):
        predictor.predict_many(image)
