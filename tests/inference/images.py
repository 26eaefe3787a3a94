"""Test images made from the public-domain portrait that matplotlib ships."""

from PIL import Image

from tests.helpers import PORTRAIT

PORTRAIT_IMAGE = Image.open(PORTRAIT).convert("RGB")
BLANK_IMAGE = Image.new("RGB", PORTRAIT_IMAGE.size)


def create_crowd(widths, canvas_size):
    """Returns an image with one portrait of each width, from left to right."""
    canvas, left = Image.new("RGB", canvas_size, "gray"), 0
    for width in widths:
        canvas.paste(PORTRAIT_IMAGE.resize((width, width * 600 // 512)), (left, 0))
        left += width
    return canvas
