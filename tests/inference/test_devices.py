"""Device selection against a mocked provider list. Every session still runs on the CPU."""

import pickle

import pytest

from tests.helpers import PORTRAIT
from tfagegender import Predictor, UserError
from tfagegender.core import onnx_session

CPU, CUDA, COREML = "CPUExecutionProvider", "CUDAExecutionProvider", "CoreMLExecutionProvider"


@pytest.fixture
def mock_providers(monkeypatch):
    """Returns a function that installs a provider, and returns the list of (file name, provider) that is opened."""
    onnxruntime, opened_sessions = onnx_session.load_onnxruntime(), []

    def install_provider(provider, failure=None):
        class MockSession(onnxruntime.InferenceSession):
            def __init__(self, path, options, providers, **_):
                if failure == "raises" and provider in providers:
                    raise RuntimeError("no device was detected\nat line 1")
                super().__init__(path, options, providers=[CPU])
                self.mock_providers = [CPU] if failure == "omitted" else providers
                opened_sessions.append((str(path).replace("\\", "/").rpartition("/")[2], providers[0]))

            def get_providers(self):
                return self.mock_providers

        monkeypatch.setattr(onnxruntime, "InferenceSession", MockSession)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [provider, CPU])
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
        return opened_sessions

    onnx_session._detect_device.cache_clear()
    yield install_provider
    onnx_session._detect_device.cache_clear()


@pytest.mark.parametrize(("provider", "device"), [(CUDA, "cuda"), (COREML, "coreml")])
def test_auto_selects_accelerator_for_classifier_only(mock_providers, provider, device, capsys):
    opened_sessions = mock_providers(provider)
    predictor = Predictor()
    assert (predictor.device, predictor(PORTRAIT)["status"]) == (device, "ok")
    assert f"Running the model on {device}" in capsys.readouterr().err
    assert [name for name, used in opened_sessions if used == provider] == ["sigmoid.onnx", "model.onnx"]


def test_cpu_device_ignores_accelerator_and_survives_pickling(mock_providers):
    opened_sessions = mock_providers(CUDA)
    predictor = pickle.loads(pickle.dumps(Predictor(device="cpu", workers=3)))
    assert (predictor.device, predictor.workers) == ("cpu", 3)
    assert {provider for _, provider in opened_sessions} == {CPU}


@pytest.mark.parametrize(("failure", "message"), [("raises", "no device was detected"), ("omitted", "failed to load")])
def test_provider_that_fails_to_load_is_error_when_requested_and_reported_by_auto(
    mock_providers, failure, message, capsys
):
    mock_providers(CUDA, failure)
    with pytest.raises(UserError, match=message):
        Predictor(device="cuda")
    assert Predictor().device == "cpu"
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("device", "message"), [("cuda", "onnxruntime-gpu"), ("gpu", "Unknown device 'gpu'")])
def test_missing_or_unknown_device_is_error(mock_providers, device, message):
    mock_providers(COREML)
    with pytest.raises(UserError, match=message):
        Predictor(device=device)
