# The second stage of the bundled argon-hpst, with more varied readouts.
segmenter:
  hybrid:
    voxel_encoder_blocks: 2
  pixel: [5.46, 1] # a wire's pitch, in ticks and in wires
  detector: microboone
training:
  batch_hits: 8000
  muon_rate: 0.006
  learning_rate: 0.003
  weight_decay: 0.025
  class_weight: 0.6
  shape_weight: 0.5
  event_weight: 0.8
  max_shift: 32
  vary_readout: 0.7
  fine_tune_rate: 0.12
  max_validation_events: 300
  precision: auto
