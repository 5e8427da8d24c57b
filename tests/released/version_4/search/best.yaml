segmenter:
  gat:
    neighbors: 8
    width: 64
    heads: 1
    layers: 2
  prongs: linked
  prong_channels: 2
  noise_probability: 0.5
  prong_shapes: true
  prong_directions: true
training:
  epochs: 10
  steps: 3
  fine_tune_rate: 0.25
  seed: 0
  batch_hits: 4000
  batch_showers: 32
  optimizer: muon
  learning_rate: 0.0012968149496622931
  muon_rate: 0.006857611118290381
  weight_decay: 0.01
  class_weight: 0.5
  shape_weight: 0.5
  event_weight: 1.0
  mirror: true
  max_shift: 0
  pile_up: 0.0
  vary_readout: 0.0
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
