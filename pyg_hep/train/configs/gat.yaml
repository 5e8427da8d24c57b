# The paper's baseline: PyG's GATv2 on each view alone.
segmenter:
  gat:
    neighbors: 8
    width: 128
    heads: 1
    layers: 8
  prongs: slots
  prong_channels: 128 # NOvA's events reach 127 prongs
  prong_shapes: false
  prong_directions: false
training:
  epochs: 24
  optimizer: adamw
  learning_rate: 0.002
  class_weight: 0.5
  mirror: false
  batch_hits: 1000
