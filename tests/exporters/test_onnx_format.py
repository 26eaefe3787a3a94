import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import tfagegender
from tfagegender import UserError
from tfagegender.exporters.onnx_format import convert_function_to_onnx, convert_to_onnx, quantize_weights
from tfagegender.models.classifier import AgeGenderClassifier
from tfagegender.storage.model_metadata import ModelMetadata
from tfagegender.storage.weights import StoredModel


def test_convert_to_onnx_embeds_large_kernels_as_initializers():
    labels = {"age": ["young", "old"], "gender": ["female", "male"]}
    model = AgeGenderClassifier(ModelMetadata(labels, ("face",), 64, "none", "base_cnn"))
    views = {"face": np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3), np.uint8)}
    onnx_model = convert_to_onnx(model)
    assert [value.name for value in onnx_model.graph.input] == ["face"]
    outputs = onnxruntime.InferenceSession(onnx_model.SerializeToString()).run(list(labels), views)
    np.testing.assert_allclose(outputs, list(model.predict_probabilities(views).values()), atol=1e-5)
    size = onnx_model.ByteSize()
    assert quantize_weights(onnx_model).ByteSize() == pytest.approx(size / 4, rel=0.05)


def test_convert_to_onnx_fuses_mobilenet_activations_and_transposes_once():
    model = AgeGenderClassifier.from_stored(StoredModel.open("face"))
    op_types = [node.op_type for node in convert_to_onnx(model).graph.node]
    # MobileNetV3-Large has 21 hard swish activations and 8 squeeze-and-excitation gates.
    assert (op_types.count("HardSigmoid"), op_types.count("Clip")) == (29, 0)
    assert op_types[0] == "Transpose"
    assert "Transpose" not in op_types[1:]


def test_convert_function_to_onnx_supports_exact_gelu_and_names_unsupported_ops():
    signature, inputs = {"x": tf.TensorSpec([None], name="x")}, np.linspace(-4, 4, 9, dtype=np.float32)
    onnx_model = convert_function_to_onnx(lambda tensors: {"y": tf.nn.gelu(tensors["x"])}, signature)
    (outputs,) = onnxruntime.InferenceSession(onnx_model.SerializeToString()).run(["y"], {"x": inputs})
    np.testing.assert_allclose(outputs, tf.nn.gelu(inputs), atol=1e-6)
    with pytest.raises(UserError, match=r"no ONNX equivalent \(Lgamma\)"):
        convert_function_to_onnx(lambda tensors: {"y": tf.math.lgamma(tensors["x"])}, signature)


def test_convert_to_onnx_exposes_attention_kernels_to_quantization(prepared_data):
    images = keras.Input((32, 32, 3))
    tokens = keras.layers.Reshape((16, 384))(keras.layers.Conv2D(384, 8, strides=8)(images / 255))
    backbone = keras.Model(images, keras.layers.MultiHeadAttention(6, 64)(tokens, tokens))
    model = tfagegender.create_model(prepared_data, backbone=backbone, image_size=32)
    views = {"face": np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)}
    onnx_model = convert_to_onnx(model)
    (outputs,) = onnxruntime.InferenceSession(onnx_model.SerializeToString()).run(["gender"], views)
    np.testing.assert_allclose(outputs, model.predict_probabilities(views)["gender"], atol=1e-5)
    size = onnx_model.ByteSize()
    assert quantize_weights(onnx_model).ByteSize() < 0.3 * size
