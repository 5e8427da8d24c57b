# The HPST paper's U-Net, with prong slots and the assignment loss.
segmenter:
  unet:
    neighbors: 8
    width: 128
    heads: 16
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
