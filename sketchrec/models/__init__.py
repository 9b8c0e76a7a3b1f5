"""Backbones and blocks that several methods use."""
