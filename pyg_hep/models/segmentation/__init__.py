"""The segmenter and its backbones."""
