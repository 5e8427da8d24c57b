# hpst-paper at a size that half an hour on a CPU can train, and that is small enough to keep here.
segmenter:
  unet:
    neighbors: 8
    width: 48
    heads: 6
    stages: 2
    blocks: 2
    voxel_size: 8
  prongs: slots
  prong_channels: 128 # NOvA's events reach 127 prongs
  prong_shapes: false
  prong_directions: false
training:
  epochs: 24
  optimizer: adamw
  learning_rate: 0.001
  class_weight: 0.5
  mirror: false
  batch_hits: 2000
