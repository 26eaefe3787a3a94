import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfagegender
from tests.helpers import start_python, wait_for_exit
from tfagegender import UserError
from tfagegender.core.config import FUSIONS, build_train_config
from tfagegender.input_pipeline.labels import create_label_table, gather_labels
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.storage.dataset_directory import PreparedDataset
from tfagegender.training.trainer import Trainer

SMALL_MODEL = {"backbone": "small_cnn", "image_size": 32}

FIT_ON_TWO_REPLICAS = """
import json, sys
import tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
import keras, numpy as np, tfagegender
data = sys.argv[1]
train = tfagegender.load_dataset(data, "train", image_size=32, batch_size=8)
validation = tfagegender.load_dataset(data, "validation", image_size=32, batch_size=8)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
stock_layers = [keras.Input((32, 32, 3)), keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization()]
results = {}
for name, backbone in (("built_in", "small_cnn"), ("stock", keras.Sequential(stock_layers))):
    with strategy.scope():
        model = tfagegender.create_model(
            data, backbone=backbone, image_size=32, frozen_stages=0, fusion="feature", center_loss=0.1, order_loss=0.3
        )
        model.compile("adam")
    history = model.fit(train, validation_data=validation, verbose=0).history
    state = [weight for weight in model.weights if weight.name in ("mean", "variance", "moving_mean", "centers")]
    copies = [strategy.experimental_local_results(weight.value) for weight in state]
    model.save(f"{sys.argv[2]}/{name}.keras")
    loss = keras.saving.load_model(f"{sys.argv[2]}/{name}.keras").evaluate(validation, verbose=0)[0]
    results[name] = {
        "replicas_agree": all(np.array_equal(first, second) for first, second in copies),
        "state_changed": all(np.any(copy[0].numpy() != 0) for copy in copies),
        "loss_matches_one_device": bool(np.isclose(loss, history["val_loss"][0])),
        "predicts_every_row": len(model.predict(validation, verbose=0)["age"]) == 10,
    }
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def train_dataset(prepared_data):
    return tfagegender.load_dataset(prepared_data, "train", image_size=32, batch_size=16)


@pytest.fixture(scope="module")
def test_dataset(prepared_data):
    return tfagegender.load_dataset(prepared_data, "test", image_size=32, batch_size=16)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_fit_evaluate_save_and_load(fusion, prepared_data, train_dataset, test_dataset, tmp_path):
    model = tfagegender.create_model(prepared_data, fusion=fusion, center_loss=0.1, order_loss=0.3, **SMALL_MODEL)
    model.compile(optimizer=keras.optimizers.Adam(0.01))
    path = tmp_path / "model.keras"
    history = model.fit(train_dataset, epochs=3, callbacks=[keras.callbacks.ModelCheckpoint(path)], verbose=0).history
    assert history.keys() == {"loss", "age_accuracy", "gender_accuracy", "age_mean_error"}
    assert history["loss"][-1] < history["loss"][0]

    reloaded = keras.saving.load_model(path)
    np.testing.assert_equal(reloaded.predict(test_dataset, verbose=0), model.predict(test_dataset, verbose=0))
    assert reloaded.evaluate(test_dataset, verbose=0) == pytest.approx(model.evaluate(test_dataset, verbose=0))
    assert reloaded.optimizer.iterations.numpy() == 3 * len(train_dataset)
    assert reloaded.metadata == model.metadata


def test_one_step_of_fit_equals_one_step_of_train(prepared_data):
    settings = SMALL_MODEL | {"fusion": "feature", "center_loss": 0.1, "order_loss": 0.3, "l2": 0.01, "dropout": 0}
    config, dataset = build_train_config(settings, {"optimizer": "adam"}), PreparedDataset.open(prepared_data)
    batch = next(iter(InputPipeline(dataset, range(40), config.views, 32).build_training_dataset(config)))
    label_table = create_label_table(dataset, dataset.labels)
    fit_model, train_model = (tfagegender.create_model(prepared_data, **settings) for _ in range(2))
    train_model.set_weights(fit_model.get_weights())

    fit_model.compile(keras.optimizers.Adam(config.learning_rate))
    views = {view: batch[view] for view in config.views}
    history = fit_model.fit(views, gather_labels(label_table, batch["row"]), shuffle=False, verbose=0).history
    sums = Trainer(train_model, config, label_table, tf.distribute.get_strategy()).run_step(batch)
    assert history["loss"][0] == pytest.approx(float(sums["loss/total"]), rel=1e-6)
    assert any(weight.name == "centers" for weight in fit_model.weights)
    for fit_weight, train_weight in zip(fit_model.weights, train_model.weights, strict=True):
        np.testing.assert_allclose(fit_weight, train_weight, atol=1e-5, err_msg=fit_weight.path)


def test_replicas_agree_under_fit(prepared_data, tmp_path):
    exit_code, stdout, stderr = wait_for_exit(start_python("-c", FIT_ON_TWO_REPLICAS, prepared_data, tmp_path))
    assert exit_code == 0, stderr
    assert all(all(checks.values()) for checks in json.loads(stdout).values()), stdout


def test_stock_loss_ignores_missing_labels(prepared_data, test_dataset):
    model = tfagegender.create_model(prepared_data, **SMALL_MODEL)
    model.compile("adam", loss={"gender": "sparse_categorical_crossentropy"}, weighted_metrics={"gender": "accuracy"})
    views, labels = next(test_dataset.as_numpy_iterator())
    genders = np.where(np.arange(10) < 4, -1, labels["gender"])
    probabilities = model.predict(views, verbose=0)["gender"]
    logs = model.evaluate(views, labels | {"gender": genders}, return_dict=True, verbose=0)
    assert logs["loss"] == pytest.approx(-np.log(probabilities[np.arange(4, 10), genders[4:]]).sum() / 10, rel=1e-4)
    assert logs["gender_accuracy"] == pytest.approx(np.mean(probabilities.argmax(1)[4:] == genders[4:]))


def test_frozen_layers_survive_saving(prepared_data, tmp_path):
    model = tfagegender.create_model(prepared_data, **SMALL_MODEL)
    model.get_layer("face.bn2").trainable = False
    model.save(tmp_path / "model.keras")
    reloaded = tfagegender.load_model(tmp_path / "model.keras")
    assert [layer.name for layer in reloaded.layers if not layer.trainable] == ["face.bn2"]


def test_load_dataset_augments_only_the_train_split_and_anew_in_each_epoch(train_dataset, test_dataset):
    def read_faces(dataset):
        return np.concatenate([views["face"] for views, _ in dataset.as_numpy_iterator()])

    assert np.array_equal(read_faces(test_dataset), read_faces(test_dataset))
    assert read_faces(train_dataset).sum() != read_faces(train_dataset).sum()
    assert (len(read_faces(train_dataset)), len(read_faces(test_dataset))) == (80, 10)


def test_load_dataset_omits_rows_that_trained_the_initial_weights(prepare_synthetic, trained_run):
    resplit_data = prepare_synthetic(seed=5, holdout=0.33)
    row_counts = [
        len(tfagegender.load_dataset(resplit_data, "test", batch_size=1, **settings))
        for settings in ({}, {"weights": trained_run})
    ]
    assert 0 < row_counts[1] < row_counts[0] / 2


def test_keras_file_serves_as_model_and_as_initial_weights(prepared_data, trained_run, tmp_path, capsys):
    path = tmp_path / "model.keras"
    tfagegender.load_model(trained_run).save(path)
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    from_file, from_run = (tfagegender.Predictor(model, detector="none")(image) for model in (path, trained_run))
    assert from_file["faces"][0]["age_probabilities"] == pytest.approx(
        from_run["faces"][0]["age_probabilities"], abs=1e-4
    )
    tfagegender.train(prepared_data, tmp_path / "run", weights=path, image_size=32, epochs=1, report=False)
    assert "no record of its training rows" in capsys.readouterr().err


def test_unrelated_keras_file_is_rejected(tmp_path):
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save(tmp_path / "other.keras")
    with pytest.raises(UserError, match="holds a Sequential model"):
        tfagegender.load_model(tmp_path / "other.keras")
