# The second stage of the bundled nova-hpst, with more pile-up.
segmenter:
  hybrid:
    neighbors: 12
    hit_width: 64
    hit_heads: 2
    voxel_neighbors: 24
    inter_view_neighbors: 10
    voxel_width: 96
    voxel_heads: 3
    voxel_decoder_blocks: 2
    region_blocks: 2
    set_blocks: 1
training:
  batch_hits: 5000
  muon_rate: 0.006
  learning_rate: 0.003
  weight_decay: 0.025
  class_weight: 0.55
  shape_weight: 1.0
  event_weight: 0.6
  max_shift: 6
  pile_up: 0.3
  fine_tune_rate: 0.1
  vary_readout: 0.0
  precision: auto
