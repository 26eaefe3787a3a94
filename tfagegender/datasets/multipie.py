"""Multi-PIE (Gross et al., 2010), through the ear list that the ear paper's authors publish."""

from collections.abc import Iterator
from pathlib import Path

from tfagegender.core.errors import UserError
from tfagegender.core.gender_labels import parse_gender
from tfagegender.core.labels import AgeRange, normalize_subject_id, parse_age
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.datasets.cell_parsers import parse_box, parse_path
from tfagegender.datasets.csv_reader import Cells, CsvReader, read_text
from tfagegender.datasets.sample import Sample, SkippedSample

EAR_LIST = "multipie2_image_names_and_ear_coordinates.csv"
_FIRST_SESSION_YEAR = 2004
_BOX_COLUMNS = {part: part for part in "xywh"}


def read_samples(source: Path, config: PrepareConfig) -> Iterator[Sample | SkippedSample]:
    """Yields the first session's images that the ear list names, with their ear boxes."""
    candidates = [source / "session01" / "multiview", source / "data" / "session01" / "multiview"]
    image_directory = next((directory for directory in candidates if directory.is_dir()), None)
    if image_directory is None:
        raise UserError(f"{candidates[0]} does not exist: give Multi-PIE's root directory as --source.")
    subjects = _read_subject_list(source / "meta" / "subject_list.txt")

    def create_sample(origin: str, cells: Cells) -> Sample | SkippedSample:
        path = parse_path(image_directory, cells["image_name"])
        if path is None:
            return SkippedSample(origin, "no_path", "the path is blank")
        subject_id = path.name.partition("_")[0]
        age, gender = subjects.get(normalize_subject_id(subject_id), (None, None))
        groups = {"ear_side": cells.get("ear_side", "")}
        ear_box = parse_box(cells, _BOX_COLUMNS)
        return Sample(origin, path, f"multipie-{subject_id}", age, gender, ear_box=ear_box, groups=groups)

    table = CsvReader(Path(config.labels or source / EAR_LIST), ["image_name", *_BOX_COLUMNS])
    return table.read_samples(create_sample)


def _read_subject_list(path: Path) -> dict[str, tuple[AgeRange | None, str | None]]:
    """Returns the age and the gender by normalized subject id."""
    subjects = {}
    for line_number, line in enumerate(read_text(path).splitlines(), start=1):
        try:
            if line.strip():
                subject, birth_year, gender = line.split()[:3]
                age = parse_age(str(_FIRST_SESSION_YEAR - int(birth_year)))
                subjects[normalize_subject_id(subject)] = age, parse_gender(gender)
        except ValueError:
            raise UserError(f"{path} line {line_number} is not 'id birth_year Male|Female ...': correct it.") from None
    return subjects
