"""Pretrained sentence encoders in ONNX format, which need the extra [encoder]."""
