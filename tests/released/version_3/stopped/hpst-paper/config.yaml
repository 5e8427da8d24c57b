segmenter:
  unet:
    neighbors: 8
    width: 4
    heads: 2
    stages: 1
    blocks: 1
    voxel_size: 8.0
    mix_views: true
  prongs: slots
  prong_channels: 8
  noise_probability: 0.5
  prong_shapes: false
training:
  epochs: 24
  steps: 6
  fine_tune_rate: 0.25
  seed: 0
  batch_hits: 4000
  batch_showers: 32
  optimizer: adamw
  learning_rate: 0.001
  muon_rate: 0.012
  weight_decay: 0.01
  class_weight: 0.5
  shape_weight: 0.5
  mirror: false
  max_shift: 0
  pile_up: 0.0
  validation_share: 0.02
  max_validation_events: 2000
  processes: 1
  nodes: 1
  precision: float32
  checkpoint_seconds: 30.0
  loggers: []
data:
  axis: z
  crop: false
