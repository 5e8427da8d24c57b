# Our best segmenter, and the default.
segmenter:
  hybrid: {}
training:
  epochs: 10
  batch_hits: 5000
  optimizer: muon
  muon_rate: 0.008
  learning_rate: 0.004
  class_weight: 0.6
  shape_weight: 0.8
  event_weight: 0.7
  mirror: true
  max_shift: 6
  pile_up: 0.04
  vary_readout: 0.1
  precision: auto
