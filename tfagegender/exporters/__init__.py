"""Writers of the SavedModel, Keras, ONNX and LiteRT formats."""
