"""Pretrained networks to build on: timm's models, and face models by name or from ONNX files."""
