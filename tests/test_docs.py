"""The manual's examples, run in order in one directory of real photos.

Blocks marked `sh` or `python` are run. Those marked `bash` install software, need a cluster or take hours, so only
their flags are checked.
"""

import contextlib
import re
import shlex
import shutil
import socket
import subprocess

import pytest

from tests.helpers import ROOT, read_csv, start_python, wait_for_exit, write_csv
from tfagegender.cli.main import main, parse_flags

PAGE_NAMES = ["tutorial", "predict", "video", "server", "data", "training", "keras", "evaluation", "export"]
EXECUTED_PAGES = [ROOT / "README.md", *(ROOT / "docs" / f"{name}.md" for name in PAGE_NAMES)]
ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "tools" / "README.md"]


def find_code_blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def parse_cli_arguments(line):
    words = shlex.split(re.sub(r"^python train\.py", "tfagegender train", line), comments=True)
    return words[1:] if words[:1] == ["tfagegender"] else None


@pytest.fixture(scope="module")
def workspace(image_root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    (directory / "photos").mkdir()
    rows = [row for row in read_csv(image_root / "heads.csv") if row["split"] == "test"][:80]
    for row in rows:
        shutil.copy(image_root / row["path"], directory / "photos" / f"{row['subject']}.jpg")
    label_rows = [[f"photos/{row['subject']}.jpg", row["subject"], row["age"], row["gender"]] for row in rows]
    write_csv(directory / "labels.csv", [["path", "subject", "age", "gender"], *label_rows])
    write_csv(directory / "boxes.csv", [["path", "x", "y", "w", "h"], ["photo.jpg", 110, 90, 150, 190]])
    shutil.copy(image_root / rows[0]["path"], directory / "photo.jpg")
    shutil.copy(image_root / "wild" / "videos" / "book.mkv", directory / "clip.mkv")
    return directory


@pytest.mark.parametrize("page", EXECUTED_PAGES, ids=lambda page: page.stem)
def test_examples_run(page, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    namespace, example_count = {}, 0
    with contextlib.ExitStack() as servers:
        for language, text in find_code_blocks(page):
            if language == "python":
                exec(text, namespace)
                example_count += 1
            elif language == "yaml" and (name := re.match(r"# (\S+\.yaml)", text)):
                (workspace / name[1]).write_text(text)
            for line in text.splitlines() if language == "sh" else ():
                example_count += 1
                arguments = parse_cli_arguments(line)
                if arguments is None:
                    assert '"faces"' in subprocess.check_output(
                        shlex.split(line.replace(":8000", f":{port}")), text=True
                    )
                elif arguments[0] == "serve":
                    server = start_python("-m", "tfagegender", *arguments, f"--port={port}")
                    servers.callback(wait_for_exit, server)
                    servers.callback(server.terminate)
                    assert server.stderr.readline().startswith("Serving on")
                else:
                    main(arguments)
    assert example_count


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.stem)
def test_every_flag_and_link_exists(page):
    for line in (line for language, text in find_code_blocks(page) if language == "bash" for line in text.splitlines()):
        if arguments := parse_cli_arguments(line):
            parse_flags(arguments[0], arguments[1:])
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for target in re.findall(r"""(?:\]\(|src=")(?!http)([^)#" ]+)[)#"]""", prose):
        assert (page.parent / target).exists()
