"""Every command that writes a directory, against links, foreign files, second writers and kills."""

import contextlib
import itertools
import os
import shutil
import signal
from pathlib import PureWindowsPath

import pytest

import tfagegender
from tests.helpers import TINY_CONFIG, start_python, wait_for_exit, wait_until
from tfagegender import UserError
from tfagegender.input_pipeline import builder
from tfagegender.storage import filesystem, manifest, staging
from tfagegender.training import run as training

SCHEMAS = {"prepare": manifest.DATA, "train": manifest.RUN, "evaluate": manifest.EVALUATION, "export": manifest.MODEL}


@pytest.fixture(scope="module")
def commands(labels_file, prepared_data, trained_run):
    return {
        "prepare": lambda output, **flags: tfagegender.prepare(
            labels_file, output, crop_size=32, locate_ears=False, **flags
        ),
        "train": lambda output, **flags: tfagegender.train(prepared_data, output, **TINY_CONFIG | flags),
        "evaluate": lambda output, **flags: tfagegender.evaluate(trained_run, output=output, **flags),
        "export": lambda output, **flags: tfagegender.export(trained_run, output, **flags),
    }


@pytest.fixture(scope="module", params=SCHEMAS)
def command_output(request, commands, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param) / "output"
    commands[request.param](directory)
    return commands[request.param], SCHEMAS[request.param], directory


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def test_schema_matches_exactly_the_written_files(command_output):
    _, schema, directory = command_output
    assert set(manifest.list_managed_files(str(directory), schema)) == read_files(directory).keys()
    assert list(directory.parent.iterdir()) == [directory]


def test_overwrite_keeps_links_and_foreign_files(command_output, tmp_path):
    command, schema, directory = command_output
    output = shutil.copytree(directory, tmp_path / "output")
    (linked_directory := tmp_path / "linked_directory").mkdir()
    (linked_directory / schema.metadata_file).write_text("mine")
    (output / "photos").symlink_to(linked_directory)
    foreign_paths = [
        output / "notes.txt",
        *(path / "notes.txt" for path in output.rglob("*") if path.is_dir(follow_symlinks=False)),
    ]
    for path in foreign_paths:
        path.write_text("mine")
    before = (output / schema.commit_marker).stat().st_ino
    command(output, overwrite=True)
    assert {path.read_text() for path in [*foreign_paths, output / "photos" / schema.metadata_file]} == {"mine"}
    assert (output / schema.commit_marker).stat().st_ino != before
    assert set(tmp_path.iterdir()) == {linked_directory, output}


def test_overwrite_rejects_link_at_managed_path(command_output, tmp_path):
    command, schema, directory = command_output
    output = shutil.copytree(directory, tmp_path / "output")
    name = next(
        name
        for name in manifest.list_managed_files(str(output), schema)
        if name not in (schema.metadata_file, schema.required_file)
    )
    (output / name).rename(tmp_path / "mine")
    (output / name).symlink_to(tmp_path / "mine")
    with pytest.raises(UserError, match="is in the way"):
        command(output, overwrite=True)
    assert read_files(output) == read_files(directory)


@pytest.mark.parametrize("content", ['{"format_version": 1, "name": "mine"}', "[]", "not JSON"])
def test_overwrite_rejects_directory_with_unrecognized_metadata(command_output, tmp_path, content, monkeypatch):
    command, schema, _ = command_output
    monkeypatch.chdir(tmp_path)
    for name in (schema.metadata_file, "embeddings.npz"):
        (tmp_path / name).write_text(content)
    for overwrite in (False, True):
        with pytest.raises(UserError, match=r"not written by this command|is not a run") as error_info:
            command(".", overwrite=overwrite)
        assert "--overwrite" not in str(error_info.value)
    assert set(read_files(tmp_path).values()) == {content.encode()}


class SimulatedCrash(BaseException):
    pass


def read_managed_files(directory, schema):
    return {
        name: filesystem.read_bytes(filesystem.join(directory, name))
        for name in manifest.list_managed_files(directory, schema)
    }


@pytest.mark.parametrize("scheme", ["", "file://"], ids=["disk", "as a bucket"])
def test_complete_output_survives_crash_at_every_step(command_output, tmp_path, scheme, monkeypatch):
    """After the simulated crash, every file operation raises, as if the process had been killed."""
    _, schema, directory = command_output
    old = {name: content[:2000] for name, content in read_files(directory).items()}
    old[schema.metadata_file] = (directory / schema.metadata_file).read_bytes()
    new = {name: content + b" " for name, content in old.items()}

    def write(output, version):
        with staging.stage_directory(output, schema, overwrite=True) as staging_directory:
            for name, content in version.items():
                filesystem.write(filesystem.join(staging_directory, name), content)

    def crash_after_budget(function, budget):
        def call(*arguments):
            if next(budget) <= 0:
                raise SimulatedCrash
            return function(*arguments)

        return call

    # A run has so many files that only every fifth step is tested.
    for step_count in itertools.count(0, 1 if len(old) < 8 else 5):
        output = f"{scheme}{tmp_path / str(step_count)}"
        write(output, old)
        budget = itertools.count(step_count, -1)
        with monkeypatch.context() as patch, contextlib.suppress(SimulatedCrash):
            for name in ("remove", "remove_if_empty", "write", "copy"):
                patch.setattr(filesystem, name, crash_after_budget(getattr(filesystem, name), budget))
            write(output, new)
        assert read_managed_files(staging.get_committed_directory(output), schema) in (old, new)
        write(output, new)
        assert read_managed_files(output, schema) == new
        assert not filesystem.exists(output + staging.STAGING_SUFFIX)
        if next(budget) > 0:
            break
    assert step_count > len(old)


def test_prepare_keeps_directory_created_during_job(commands, tmp_path, monkeypatch):
    def create_directory_and_write_metadata(*arguments, write=builder.write_metadata):
        with pytest.raises(UserError, match="Another process is writing"):
            commands["prepare"](tmp_path / "data")
        (tmp_path / "data").mkdir()
        (tmp_path / "data" / "thesis.txt").write_text("mine")
        write(*arguments)

    monkeypatch.setattr(builder, "write_metadata", create_directory_and_write_metadata)
    with pytest.raises(UserError, match="not written by this command"):
        commands["prepare"](tmp_path / "data")
    assert read_files(tmp_path) == {"data/thesis.txt": b"mine"}


def test_train_keeps_old_run_until_replacement_is_complete(commands, trained_run, tmp_path, monkeypatch, capsys):
    def raise_disk_full(*_):
        raise UserError("The disk is full.")

    output = shutil.copytree(trained_run, tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="disk is full"):
        patch.setattr(training, "finalize_run", raise_disk_full)
        commands["train"](output, overwrite=True)
    assert read_files(output) == read_files(trained_run)
    commands["train"](output, overwrite=True)
    assert "Resuming from step" in capsys.readouterr().err
    assert tfagegender.Predictor(output).metadata.fusion == "none"
    assert list(tmp_path.iterdir()) == [output]


def test_sweep_rejects_directory_with_foreign_tables(prepared_data, tmp_path):
    (tmp_path / "runs.csv").write_text("distance,time\n")
    (tmp_path / "results.md").write_text("mine")
    with pytest.raises(UserError, match="not written by this command"):
        tfagegender.sweep("side_views_center_loss", prepared_data, tmp_path)
    assert (tmp_path / "results.md").read_text() == "mine"


def test_prepare_deletes_staged_files_on_sigterm(labels_file, tmp_path):
    process = start_python("-m", "tfagegender", "prepare", f"--source={labels_file}", f"--output={tmp_path}/data")
    wait_until(lambda: os.path.exists(staging.get_staging_directory(f"{tmp_path}/data")), process)
    process.send_signal(signal.SIGTERM)
    assert wait_for_exit(process)[0] == 130
    assert not list(tmp_path.iterdir())


def test_is_within_supports_windows_paths(monkeypatch):
    monkeypatch.setattr(filesystem, "PurePath", PureWindowsPath)
    assert filesystem.is_within(r"C:\Data\photos\labels.csv", r"c:\data")
    assert not filesystem.is_within(r"C:\database\labels.csv", r"C:\data")
    assert filesystem.get_basename(r"C:\sets\other") == "other"
