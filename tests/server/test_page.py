"""The web page, in Chromium."""

import base64
import csv
import io
import itertools
import re
import shutil

import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect, sync_playwright

from tests.helpers import PORTRAIT, read_csv
from tests.server.helpers import PORTRAIT_BYTES, run_server_thread
from tfagegender import predict
from tfagegender.core.geometry import Box

CHROMIUM_FLAGS = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
TIMEOUT_MILLISECONDS = 120_000
PHONE, DESKTOP = {"width": 375, "height": 667}, {"width": 1280, "height": 800}
SELECTED = re.compile(r"\bselected\b")
DISPATCH_FILE_EVENT = """([type, content]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.fromBase64(content)], `${type}.jpg`));
  const Event = type === "drop" ? DragEvent : ClipboardEvent;
  document.dispatchEvent(new Event(type, { dataTransfer: files, clipboardData: files }));
}"""
IS_UNOBSTRUCTED = """(element) => {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  return [top + 2, bottom - 2].every((y) => element.contains(document.elementFromPoint((left + right) / 2, y)));
}"""
RECORD_CAMERA_STREAMS = """() => {
  const getUserMedia = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  window.streams = [];
  navigator.mediaDevices.getUserMedia = async (constraints) => {
    if (window.isDenied) throw new DOMException("Permission denied", "NotAllowedError");
    const stream = await getUserMedia(constraints);
    window.streams.push(stream);
    return stream;
  };
}"""


@pytest.fixture(scope="module")
def server(predictor):
    with run_server_thread(predictor, max_megabytes=2) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, server):
    """A page at a phone's size. It must raise no error, contact no other server and never scroll horizontally."""
    page, url, errors, request_urls = browser.new_page(viewport=PHONE), f"http://127.0.0.1:{server.port}/", [], []
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request_urls.append(request.url))
    # Playwright intercepts file choosers only some time after the first listener is added.
    page.on("filechooser", lambda chooser: None)
    page.goto(url)
    yield page
    assert not errors
    assert all(request_url.startswith((url, f"blob:{url}", "data:")) for request_url in request_urls)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    page.close()


@pytest.fixture
def crowd_page(page, image_root):
    """The page with the result for a group of 23 people."""
    page.set_input_files("#files", image_root / "wild/crowds/20_Family_Group_Family_Group_20_64.jpg")
    wait_for_batch(page, 1)
    assert page.locator(".card").count() >= 18
    return page


def create_upload(name, content=PORTRAIT_BYTES):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


def wait_for_batch(page, image_count):
    expect(page.get_by_role("status")).to_contain_text(f"{image_count} of {image_count} photo")
    wait_for_layout(page)


def wait_for_layout(page):
    """Waits for a whole frame, in which the page's resize observers run."""
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def get_boxes(page, selector):
    rectangles = page.locator(selector).evaluate_all("(all) => all.map((one) => one.getBoundingClientRect().toJSON())")
    return [Box(*(rectangle[key] for key in Box._fields)) for rectangle in rectangles]


def hold_first_request(page):
    """Returns a list that receives the first /preview request, which then gets no response."""
    held_routes = []
    page.route("**/preview", lambda route: route.continue_() if held_routes else held_routes.append(route))
    return held_routes


def wait_for_held_request(page, held_routes):
    for _ in range(TIMEOUT_MILLISECONDS // 50):
        if held_routes:
            return held_routes[0]
        page.wait_for_timeout(50)
    pytest.fail("The page sent no request.")


def download_csv(page):
    with page.expect_download() as download:
        page.get_by_text("Download CSV").click()
    return read_csv(download.value.path())


@pytest.mark.parametrize("image_format", ["JPEG", "WEBP"])
def test_rotated_image_chosen_by_keyboard_gets_box_and_escaped_name(page, predictor, image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(PORTRAIT).transpose(Image.Transpose.ROTATE_90).save(file := io.BytesIO(), image_format, exif=exif)
    name = "<b>me</b>" * 9
    page.keyboard.press("Tab")
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(create_upload(name, file.getvalue()))
    wait_for_batch(page, 1)
    (face,) = predictor(file.getvalue())["faces"]
    expect(page.locator("h3")).to_contain_text(f"about {int(face['age'] + 0.5)}")
    expect(page.locator("h2")).to_have_text(name)
    (image,), (box,) = get_boxes(page, ".stage img"), get_boxes(page, ".face-box")
    assert image.height / image.width == pytest.approx(600 / 512, abs=0.01)
    assert box.translate(-image.x, -image.y).scale(512 / image.width) == pytest.approx(face["box"], abs=1)


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_crowd_numbers_are_ordered_and_clear_of_boxes_at_any_zoom(crowd_page, viewport):
    crowd_page.set_viewport_size(viewport)
    image_widths = []
    for _ in range(2):
        wait_for_layout(crowd_page)
        boxes, labels = get_boxes(crowd_page, ".face-box"), get_boxes(crowd_page, ".numbers .number:visible")
        assert len(labels) == len(boxes)
        assert all(left.center[0] <= right.center[0] + 0.1 for left, right in itertools.pairwise(boxes))
        assert {round(label.height) for label in labels} == {16}
        pairs = [*itertools.product(labels, boxes), *itertools.combinations(labels, 2)]
        assert not any(first.intersection(second).area for first, second in pairs)
        image_widths.append(get_boxes(crowd_page, ".stage")[0].width)
        crowd_page.get_by_label("Zoom in").click()
    assert image_widths[1] == pytest.approx(2 * image_widths[0], abs=1)


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_clicking_any_face_shows_its_card_with_whole_photo_in_view(crowd_page, viewport):
    crowd_page.set_viewport_size(viewport)
    wait_for_layout(crowd_page)
    crowd_page.locator("article").evaluate("(article) => article.scrollIntoView()")
    cards = crowd_page.locator(".card").all()
    for index in [*range(len(cards)), 0]:
        crowd_page.mouse.click(*get_boxes(crowd_page, ".numbers .number")[index].center)
        expect(crowd_page.locator(".card.selected .number")).to_have_text(str(index + 1))
        assert cards[index].evaluate(IS_UNOBSTRUCTED), index
        assert crowd_page.locator(".viewport").evaluate(IS_UNOBSTRUCTED), index


def test_card_and_box_highlight_each_other_by_mouse_and_keyboard(crowd_page):
    cards, boxes = crowd_page.locator(".card"), crowd_page.locator(".face-box")
    cards.nth(2).click()
    expect(boxes.nth(2)).to_have_class(SELECTED)
    crowd_page.keyboard.press("ArrowRight")
    expect(boxes.nth(3)).to_have_class(SELECTED)
    for _ in ("Zoom in", "Zoom out", "box"):
        crowd_page.keyboard.press("Shift+Tab")
    expect(boxes.nth(3)).to_be_focused()
    crowd_page.keyboard.press("End")
    expect(cards.last).to_have_class(SELECTED)
    expect(crowd_page.locator("h3")).to_contain_text(f"Face {cards.count()}:")
    crowd_page.keyboard.press("Escape")
    expect(crowd_page.locator(".selected")).to_have_count(0)
    boxes.nth(1).press("Enter")
    expect(cards.nth(1)).to_have_class(SELECTED)


def test_clicking_card_pans_zoomed_photo_to_its_face(crowd_page):
    for _ in range(2):
        crowd_page.get_by_label("Zoom in").click()
    expect(crowd_page.locator(".face-box").first).not_to_be_in_viewport()
    crowd_page.locator(".card").first.click()
    expect(crowd_page.locator(".face-box").first).to_be_in_viewport(ratio=0.9)


@pytest.mark.parametrize(("probability", "expected_text"), [(0.55, "uncertain"), (0.9, "female")])
def test_card_shows_near_even_gender_as_uncertain_and_explains_ear_box(page, probability, expected_text):
    def replace_prediction(route):
        content = route.fetch().json()
        gender_probabilities = {"female": probability, "male": 1 - probability}
        content["result"]["faces"][0] |= {"gender": "female", "gender_probabilities": gender_probabilities}
        content["result"]["faces"][0]["ear_box"] = [150, 180, 25, 60]
        route.fulfill(json=content)

    page.route("**/preview", replace_prediction)
    page.set_input_files("#files", PORTRAIT)
    expect(page.locator(".card .gender")).to_have_text(expected_text)
    expect(page.locator(".ear-box")).to_be_visible()
    expect(page.get_by_text("A dashed box marks a visible ear. This model uses only the face.")).to_be_visible()


def test_batch_is_shown_in_input_order_and_its_csv_matches_predict(page, tmp_path):
    held_routes = hold_first_request(page)
    names = ["=1+1.jpg", "b" * 50 + ".jpg", "a.txt", "large.jpg"]
    contents = [PORTRAIT_BYTES, PORTRAIT_BYTES, b"text", bytes(2_000_001)]
    page.set_input_files("#files", list(map(create_upload, names, contents, strict=True)))
    expect(page.get_by_role("status")).to_have_text("0 of 4 photos done, 0 faces")
    expect(page.get_by_text("Download CSV")).to_be_disabled()
    wait_for_held_request(page, held_routes).continue_()
    expect(page.get_by_role("status")).to_have_text("4 of 4 photos done, 2 faces, 2 failed")
    expect(page.locator("h2")).to_have_text(names)
    expect(page.locator(".card").first).to_be_in_viewport()
    rows = download_csv(page)
    predict([str(PORTRAIT)], output=tmp_path / "expected.csv")
    (expected_row,) = read_csv(tmp_path / "expected.csv")
    assert list(rows[0].items()) == list((expected_row | {"path": "'=1+1.jpg"}).items())
    assert [row["path"] for row in rows[1:]] == names[1:]
    assert [row["status"] for row in rows] == ["ok", "ok", "unreadable", "unreadable"]
    assert "limit of 2 MB" in rows[3]["error"]


def test_csv_of_many_results_has_one_header(page):
    text = page.evaluate("""async () => {
      const { fetchCsv } = await import("./api.js");
      const results = Array.from({ length: 2500 }, (_, index) => ({ path: `${index}`, status: "no_face", faces: [] }));
      return (await fetchCsv(results)).text();
    }""")
    assert [row["path"] for row in csv.DictReader(io.StringIO(text))] == [str(index) for index in range(2500)]


@pytest.mark.parametrize("event_type", ["drop", "paste"])
def test_dropped_or_pasted_file_gets_result_or_cause(page, event_type):
    for content, expected_message in ((PORTRAIT_BYTES, "1 face found"), (b"text", "not an image")):
        page.evaluate(DISPATCH_FILE_EVENT, [event_type, base64.b64encode(content).decode()])
        expect(page.locator(".message").last).to_contain_text(expected_message)


def test_dropped_directory_adds_its_images(page, tmp_path):
    (tmp_path / "album" / "nested").mkdir(parents=True)
    for name in ("10.jpg", "2.JPG", "nested/a.jpg", "notes.txt", ".DS_Store"):
        (tmp_path / "album" / name).write_bytes(PORTRAIT_BYTES)
    session = page.context.new_cdp_session(page)
    drag_data = {"items": [], "files": [str(tmp_path / "album")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "x": 100, "y": 100, "data": drag_data})
    expect(page.get_by_role("status")).to_have_text("3 of 3 photos done, 3 faces")
    expect(page.locator("h2")).to_have_text(["album/2.JPG", "album/10.jpg", "album/nested/a.jpg"])
    expect(page.get_by_role("alert")).to_have_text("Skipped 1 file without an image extension.")


def test_file_deleted_while_queued_reports_cause(page, tmp_path):
    held_routes = hold_first_request(page)
    page.set_input_files("#files", [PORTRAIT, shutil.copy(PORTRAIT, tmp_path / "deleted.jpg")])
    route = wait_for_held_request(page, held_routes)
    (tmp_path / "deleted.jpg").unlink()
    route.continue_()
    expect(page.locator(".message").last).to_contain_text("moved, changed or deleted")


def test_request_without_response_times_out_and_next_image_runs(page):
    page.clock.install()
    held_routes = hold_first_request(page)
    page.set_input_files("#files", [create_upload("a.jpg"), create_upload("b.jpg")])
    wait_for_held_request(page, held_routes)
    page.clock.fast_forward(90_000)
    expect(page.locator(".message")).to_have_text(["Failed: the server did not respond in 90 seconds", "1 face found."])


def test_busy_response_is_retried(page):
    held_routes = hold_first_request(page)
    page.set_input_files("#files", PORTRAIT)
    wait_for_held_request(page, held_routes).fulfill(status=503, json={"error": "busy"})
    expect(page.locator(".message")).to_have_text("1 face found.")


def test_clear_cancels_pending_images(page):
    held_routes = hold_first_request(page)
    page.set_input_files("#files", [create_upload("a.jpg"), create_upload("b.jpg")])
    wait_for_held_request(page, held_routes)
    page.get_by_text("Clear").click()
    page.set_input_files("#files", create_upload("c.jpg"))
    wait_for_batch(page, 1)
    assert [row["path"] for row in download_csv(page)] == ["c.jpg"]


def test_camera_error_is_cleared_and_capture_is_shown(page):
    page.evaluate(RECORD_CAMERA_STREAMS)
    page.evaluate("window.isDenied = true")
    page.get_by_text("Use the camera").click()
    expect(page.get_by_role("alert")).to_contain_text("Permission denied")
    page.evaluate("window.isDenied = false")
    page.get_by_text("Use the camera").click()
    expect(page.get_by_text("Stop the camera")).to_be_visible()
    expect(page.locator("#alert")).to_be_empty()
    page.get_by_text("Take a photo").click()
    expect(page.get_by_text("No face found.")).to_be_in_viewport()
    expect(page.locator(".limits")).to_contain_text("not fit for age checks")


def test_camera_stops_after_repeated_clicks(page):
    page.evaluate(RECORD_CAMERA_STREAMS)
    page.locator("#camera").evaluate("(button) => [button.click(), button.click()]")
    page.get_by_text("Stop the camera").click()
    expect(page.get_by_text("Use the camera")).to_be_visible()
    assert page.evaluate("streams.map((stream) => stream.active)") == [False]
