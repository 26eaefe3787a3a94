"""Backbones: from normalized images to feature maps."""
