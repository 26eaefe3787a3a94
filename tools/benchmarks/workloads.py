"""The inputs of the benchmark, generated from real images and kept in a directory for later runs."""

import csv
import itertools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image

from tools.benchmarks.labelled_images import LabelledImages

_PORTRAIT_SIZE = 4000, 3000
_FRAME_RATE = 30


@dataclass(frozen=True)
class Workloads:
    """Each method returns the path of an input in `directory`, and generates it from `image_root` if it is missing."""

    image_root: Path
    directory: Path

    def make_snapshots(self, count: int) -> Path:
        """Images of 480x360. There are 250, so a larger `count` repeats them."""
        return self._copy_images(f"snapshots{count}", self._list_images("wild/ears"), count)

    def make_crowds(self, count: int) -> Path:
        """Group photos, 1,024 pixels wide. There are 197, and a smaller `count` takes a seeded sample."""
        return self._copy_images(f"crowds{count}", self._list_images("wild/crowds"), count)

    def make_portraits(self, count: int) -> Path:
        """Snapshots enlarged to 12 megapixels, with sensor noise so that the files are as large as a camera's."""

        def write(directory: Path) -> None:
            directory.mkdir()
            noise = np.random.default_rng(0).normal(0, 3, (*_PORTRAIT_SIZE[::-1], 1)).astype(np.int16)
            for index, path in zip(range(count), itertools.cycle(self._list_images("wild/ears"))):
                pixels = np.asarray(Image.open(path).convert("RGB").resize(_PORTRAIT_SIZE)) + noise
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(directory / f"{index}.jpg", quality=90)

        return self.make_once(f"portraits{count}", write)

    def make_clip(self, frame_count: int) -> Path:
        """An H.264 clip of one person at 640x480, played forwards and backwards so that it has no cuts."""

        def write(path: Path) -> None:
            with av.open(self.image_root / "wild/videos/book.mkv") as source:
                frames = [frame.to_ndarray(format="yuv420p") for frame in source.decode(video=0)]
            with av.open(path, "w") as container:
                stream = container.add_stream("libx264", _FRAME_RATE, {"preset": "veryfast"}, width=640, height=480)
                for pixels in itertools.islice(itertools.cycle(frames + frames[::-1]), frame_count):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="yuv420p")))
                container.mux(stream.encode())

        return self.make_once(f"clip{frame_count}.mp4", write)

    def make_label_table(self, row_count: int) -> Path:
        """A CSV of test heads, which no pretrained model was trained on. `prepare` splits it again."""

        def write(path: Path) -> None:
            with path.open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, ["path", "subject", "age", "gender"], extrasaction="ignore")
                writer.writeheader()
                writer.writerows(LabelledImages(self.image_root, limit=row_count).load_heads())

        return self.make_once(f"labels{row_count}.csv", write)

    def make_once(self, name: str, write: Callable[[Path], object]) -> Path:
        """Returns `directory / name`, which `write` creates under a temporary name if it is missing."""
        path, partial_path = self.directory / name, self.directory / f"partial-{name}"
        if not path.exists():
            shutil.rmtree(partial_path, ignore_errors=True)
            write(partial_path)
            partial_path.rename(path)
        return path

    def _list_images(self, name: str) -> list[Path]:
        return LabelledImages(self.image_root).sample(sorted((self.image_root / name).iterdir()))

    def _copy_images(self, name: str, paths: Sequence[Path], count: int) -> Path:
        def write(directory: Path) -> None:
            directory.mkdir()
            for index, path in zip(range(count), itertools.cycle(paths)):
                shutil.copyfile(path, directory / f"{index}.jpg")

        return self.make_once(name, write)
