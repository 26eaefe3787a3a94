import keras
import pytest

import tfagegender
from tests.helpers import TINY_CONFIG, read_csv, read_json, write_csv


def test_stock_callbacks_work_with_train(prepared_data, tmp_path):
    learning_rates = []
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch: 0.02 / (epoch + 1)),
        keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: learning_rates.append(read_learning_rate())
        ),
        keras.callbacks.EarlyStopping("val_loss", min_delta=100, patience=1),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "model.keras"),
    ]

    def read_learning_rate():
        return float(callbacks[0].model.optimizer.learning_rate.numpy())

    tfagegender.train(prepared_data, tmp_path / "run", callbacks=callbacks, **TINY_CONFIG | {"epochs": 9})
    history, logs = read_json(tmp_path / "run" / "history.json"), read_csv(tmp_path / "log.csv")
    assert learning_rates == pytest.approx([0.02] * 10 + [0.01] * 10)
    assert [float(row["loss"]) for row in logs] == pytest.approx([epoch["train/loss/total"] for epoch in history])
    assert float(logs[-1]["val_age_accuracy"]) == history[-1]["validation/accuracy/age"]
    assert keras.saving.load_model(tmp_path / "model.keras").optimizer.iterations.numpy() == 20


def test_mean_error_selects_epoch_when_labels_are_years(labels_file, prepare_synthetic, tmp_path, capsys):
    years = {"0-19": 8, "20-49": 35, "50+": 70}
    rows = [row | {"path": labels_file.parent / row["path"], "age": years[row["age"]]} for row in read_csv(labels_file)]
    data = prepare_synthetic(write_csv(tmp_path / "years.csv", [list(rows[0]), *(row.values() for row in rows)]))
    metrics = tfagegender.train(data, tmp_path / "run", **TINY_CONFIG | {"epochs": 5})
    errors = [epoch["validation/age_mean_error"] for epoch in read_json(tmp_path / "run" / "history.json")]
    assert metrics["best_epoch"] == 1 + errors.index(min(errors))
    assert f"mean error {errors[0]:.2f} years (" in capsys.readouterr().err
