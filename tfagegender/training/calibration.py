"""Fits the temperature of each head on the validation rows."""

import numpy as np

from tfagegender.core.age_distribution import AGE_DISTRIBUTION, YEAR_COUNT
from tfagegender.core.labels import MISSING
from tfagegender.evaluation.batch_inference import OutputProvider
from tfagegender.input_pipeline.labels import create_label_table
from tfagegender.input_pipeline.loader import InputPipeline
from tfagegender.metrics.temperature_scaling import fit_temperature
from tfagegender.models.classifier import AgeGenderClassifier


def calibrate_model(model: AgeGenderClassifier, predictor: OutputProvider, pipeline: InputPipeline) -> None:
    """Sets the temperatures of `model`. `predictor` must return its logits for the rows of `pipeline`."""
    metadata, outputs = model.metadata, predictor(pipeline)
    label_table = create_label_table(pipeline.dataset, metadata.labels)
    for task in metadata.labels:
        output_name = AGE_DISTRIBUTION if task == "age" and metadata.age_head == "years" else task
        labels = label_table[output_name][list(pipeline.rows)]
        if output_name == AGE_DISTRIBUTION:
            labels = np.clip(labels, MISSING, YEAR_COUNT - 1)
        temperature = fit_temperature(labels, outputs[f"{output_name}_logits"])
        suffix = f"_head.{task}.calibration/temperature"
        name = next(name for name in model.get_named_variables() if name.endswith(suffix))
        model.set_named_weights({name: np.array(temperature)})
