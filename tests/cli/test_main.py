import http.server
import os
import re
import threading

import pytest

import tfagegender
from tests.helpers import ROOT, read_json, run_command, start_python, wait_for_exit
from tfagegender.cli.commands import COMMANDS
from tfagegender.cli.main import main
from tfagegender.detection.face import DEFAULT_MIN_FACE


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --fusion=late", "Unknown fusion 'late': use one of none, spatial"),
        ("train --epochs=many", "--epochs=many"),
        ("train --epochs=0", "epochs is 0: give a whole number at least 1"),
        ("train --epoch=3", "Did you mean: epochs"),
        ("train --data=nowhere", "nowhere does not exist: "),
        ("train --config=typo.yaml", "Unknown setting 'learning_rat': did you mean 'learning_rate'"),
        ("train --config=code.yaml", "is not plain YAML"),
        ("train --config=ear_table2", "run it with 'tfagegender sweep'"),
        ("train --strategy=tpu", "add --tpu=NAME"),
        ("train --strategy=multi_worker", "TF_CONFIG"),
        ("prepare --output=x", "--source needs a value"),
        ("prepare --source=nowhere --output=x", "does not exist: check --source"),
        ("export --run=nowhere --output=x", "does not exist"),
        ("predict nowhere", "nowhere does not exist"),
        ("train --config=ear_papre", "did you mean 'ear_paper'"),
        ("predict --ouput=a.csv .", "Did you mean: output"),
        ("evaluate --run=face --data=a --source=b", "give one of them"),
        ("track", "Give one video"),
        ("serve --port=99999", "Cannot listen"),
        ("guess", "Unknown command 'guess'"),
    ],
)
def test_invalid_command_line_gives_one_line_error_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "typo.yaml").write_text("learning_rat: 1e-3")
    (tmp_path / "code.yaml").write_text("epochs: !!python/object/apply:os.mkdir [made]")
    with pytest.raises(SystemExit) as exit_info:
        main(arguments.split())
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert len(list(tmp_path.iterdir())) == 2


def test_failed_download_gives_one_line_error_without_native_logs(prepared_data, tmp_path):
    requested_paths = []

    class MissingFileHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), MissingFileHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "no_proxy": "127.0.0.1",
        }
        flags = f"--data={prepared_data}", f"--output={tmp_path}/run", "--weights=imagenet"
        code, _, errors = run_command("train", *flags, env=environment)
        server.shutdown()
    assert code == 1
    assert any(path.endswith(".safetensors") for path in requested_paths)
    *messages, error = errors.splitlines()
    assert error.startswith("Error: Could not download")
    assert not re.search(r"Traceback|WARNING|\.cc:\d+", "\n".join(messages))


def test_help_is_short_and_does_not_import_numpy():
    for name in COMMANDS:
        code, output, imports = wait_for_exit(start_python("-X", "importtime", "-m", "tfagegender", name, "--help"))
        assert (code, output.startswith(f"usage: tfagegender {name}")) == (0, True)
        assert "numpy" not in imports
        assert len(output.splitlines()) <= 48


def test_demo_runs_offline_and_marks_model_as_synthetic(tmp_path, capsys):
    offline_environment = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    code, output, errors = wait_for_exit(
        start_python(ROOT / "train.py", "--fusion=feature", cwd=tmp_path, env=offline_environment)
    )
    assert code == 0, errors
    assert "synthetic" in output
    assert "tensorboard --logdir" in output
    run = tmp_path / "runs" / "demo"
    assert read_json(run / "metrics.json")["age_accuracy"] > 0.8
    for use_model in (
        tfagegender.Predictor,
        tfagegender.evaluate,
        lambda run: tfagegender.export(run, tmp_path / "model"),
    ):
        use_model(run)
        assert "synthetic" in capsys.readouterr().err


def test_progress_bar_starts_no_resource_tracker_process():
    script = "import sys; from tfagegender.core import console; list(console.create_progress_bar(range(3))); "
    script += "console.log_info('done'); sys.exit('multiprocessing.resource_tracker' in sys.modules)"
    code, _, errors = wait_for_exit(start_python("-c", script))
    assert (code, "3/3" in errors, "done" in errors) == (0, True, True)


def test_help_states_actual_default_of_min_face(capsys):
    main(["predict", "--help"])
    assert re.search(rf"--min_face [^\n]* Default: {DEFAULT_MIN_FACE}\.", capsys.readouterr().out)
