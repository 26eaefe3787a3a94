"""Single steps: under XLA, in each precision, and for each shipped config."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import TINY_CONFIG
from tfagegender.core import config_validation
from tfagegender.core.config import FUSIONS, build_train_config, read_config_file
from tfagegender.core.errors import UserError
from tfagegender.core.prepare_config import PrepareConfig
from tfagegender.evaluation.batch_inference import BatchPredictor
from tfagegender.input_pipeline.loader import SECOND_AUGMENTATION_SUFFIX, InputPipeline
from tfagegender.models.factory import build_classifier
from tfagegender.models.weight_initialization import InitialWeights
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.sweeps.sweep_config import read_sweep_config
from tfagegender.training.run import get_member_config
from tfagegender.training.strategy import describe_devices, make_strategy
from tfagegender.training.trainer import Trainer

LABELS = {"age": ["0-19", "20-49", "50+"], "gender": ["female", "male"]}
LABEL_TABLE = {
    "age": np.int32([0, 1, 2, -1]),
    "age_distribution": np.int32([[7, 7], [20, 29], [50, 130], [-1, -1]]),
    "gender": np.int32([0, 1, -1, 1]),
    "subject": np.int32([0, 1, 2, 2]),
}
IMAGES = np.random.default_rng(0).integers(0, 256, (2, 4, 32, 32, 3), np.uint8)
BATCH = {"row": tf.range(4), "face": tf.constant(IMAGES[0]), "ear": tf.constant(IMAGES[1])}
BATCH |= {view + SECOND_AUGMENTATION_SUFFIX: BATCH[view][:, :, ::-1] for view in ("face", "ear")}
NO_STOP_REQUEST = tf.constant(0.0)


def create_test_model(config, initial_weights=None):
    is_subject_task = config.task == "subject"
    metadata = ModelMetadata(
        {"subject": list("xyz")} if is_subject_task else LABELS,
        config.views,
        32,
        config.fusion,
        config.backbone,
        config.head,
        ear_optional=config.ear_optional,
        age_head="groups" if is_subject_task else config.age_head,
    )
    keras.utils.set_random_seed(0)
    precision = config.precision.replace("auto", "float32")
    return build_classifier(metadata, config, initial_weights or InitialWeights(), precision)


def create_trainer(config, initial_weights=None):
    config = get_member_config(config, "ear") if config.fusion == "score" else config
    return Trainer(create_test_model(config, initial_weights), config, LABEL_TABLE, tf.distribute.get_strategy())


def find_updated_weights(trainer):
    previous = trainer.get_model_weights()
    assert np.isfinite(trainer.run_replica_step(BATCH, NO_STOP_REQUEST)["loss/total"])
    return {name for name, value in trainer.get_model_weights().items() if (value != previous[name]).any()}


@pytest.mark.parametrize("fusion", FUSIONS)
def test_steps_compile_under_xla_with_static_shapes(fusion):
    config = build_train_config(TINY_CONFIG, {"fusion": fusion, "center_loss": 0.1, "l2": 0.01, "dropout": 0})
    compiled = tf.function(create_trainer(config).run_replica_step, jit_compile=True)(BATCH, NO_STOP_REQUEST)
    eager = create_trainer(config).run_replica_step(BATCH, NO_STOP_REQUEST)
    assert float(compiled["loss/total"]) == pytest.approx(float(eager["loss/total"]), rel=1e-4)

    predictor = BatchPredictor(create_test_model(config), list(LABELS), 4)
    predict = tf.function(predictor.replica_step, jit_compile=True)
    assert all(output.shape.is_fully_defined() for output in predict.get_concrete_function(BATCH).outputs)
    np.testing.assert_allclose(predict(BATCH)["age"], predictor.replica_step(BATCH)["age"], atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_and_keeps_float32_weights(precision):
    settings = {"precision": precision, "center_loss": 0.001, "dropout": 0}
    trainer = create_trainer(build_train_config(TINY_CONFIG, settings))
    losses = [float(trainer.run_step(BATCH)["loss/total"]) for _ in range(12)]
    assert losses[-1] < 0.9 * losses[0]
    assert trainer.model.get_layer("face.conv2").compute_dtype == precision
    assert {value.dtype.name for value in trainer.get_model_weights().values()} == {"float32"}
    assert ("loss_scale/scale" in trainer.get_state()) == (precision == "float16")


def test_frozen_stages_apply_only_to_pretrained_towers():
    config = build_train_config(TINY_CONFIG, {"fusion": "feature", "frozen_stages": 2})
    updated = find_updated_weights(create_trainer(config, InitialWeights({"face": {}})))
    assert {"face.conv3/kernel", "face.bn3/mean", "ear.conv1/kernel"} <= updated
    assert not {"face.conv2/kernel", "face.bn2/mean", "face.bn1/gamma"} & updated


def test_channel_fusion_trains_first_kernel_of_frozen_stage():
    config = build_train_config(TINY_CONFIG, {"fusion": "channel", "frozen_stages": 2})
    updated = find_updated_weights(create_trainer(config, InitialWeights({"fused": {}})))
    assert "fused.conv1/kernel" in updated
    assert "fused.conv2/kernel" not in updated


def test_tpu_is_not_contacted_without_its_kernels(monkeypatch):
    monkeypatch.setattr(tf.distribute.cluster_resolver.TPUClusterResolver, "connect", pytest.fail)
    with pytest.raises(UserError, match="needs the tensorflow-tpu build"):
        make_strategy(build_train_config({"tpu": "local"}))


@pytest.mark.parametrize(("driver", "is_reported"), [("/usr/bin/nvidia-smi", True), (None, False)])
def test_unused_gpu_is_reported(monkeypatch, driver, is_reported):
    monkeypatch.setattr("shutil.which", lambda name: driver)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    description = describe_devices(tf.distribute.get_strategy())
    assert description.startswith("Device: CPU.")
    assert ("cannot use a GPU" in description) == is_reported


def test_evaluation_disables_tf32_and_restores_it(prepared_data, monkeypatch):
    is_enabled, states = tf.config.experimental.tensor_float_32_execution_enabled, []
    tf.config.experimental.enable_tensor_float_32_execution(True)
    predictor = BatchPredictor(create_test_model(build_train_config(TINY_CONFIG)), list(LABELS), 4)
    run_step = predictor._step
    monkeypatch.setattr(predictor, "_step", lambda batch: states.append(is_enabled()) or run_step(batch))
    predictor(InputPipeline(PreparedDataset.open(prepared_data), range(4), ["face"], 32))
    assert (states, is_enabled()) == ([False], True)


@pytest.mark.parametrize("backbone", ["mobilenet_v3", "resnet18", "resnet34", "resnet50", "vgg16", "vgg19", "base_cnn"])
def test_step_updates_first_layer_of_each_backbone(backbone):
    head = "auto" if backbone == "base_cnn" else "adience"
    settings = {"backbone": backbone, "head": head, "optimizer": "sgd", "learning_rate": 0.1}
    trainer = create_trainer(build_train_config(settings))
    assert next(iter(trainer.model.get_named_variables())) in find_updated_weights(trainer)


@pytest.mark.parametrize("name", sorted(path.stem for path in config_validation.CONFIG_DIRECTORY.glob("*/*.yaml")))
def test_every_config_takes_a_step_with_the_small_backbone(name):
    if "grid" in config_validation.read_yaml(name):
        sweep = read_sweep_config(name, ["data"], {})
        configs = [config for variant in sweep.variants for config in (variant.config, variant.adaptation) if config]
        assert {key.rpartition(": ")[2] for key in sweep.paper} <= {variant.name for variant in sweep.variants}
    else:
        configs = [build_train_config(read_config_file(name).train)]
        config_validation.build_config(PrepareConfig, read_config_file(name).prepare)
    for config in {dataclasses.replace(c, backbone="small_cnn", weights="none", score_rule="basic") for c in configs}:
        assert any("classifier/kernel" in weight for weight in find_updated_weights(create_trainer(config)))
