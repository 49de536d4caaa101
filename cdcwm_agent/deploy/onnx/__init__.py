"""A trained run as ONNX files, which need neither Python nor torch."""
