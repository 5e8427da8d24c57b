# The third stage of the bundled nova-hpst, with larger batches and lighter side tasks.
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
  batch_hits: 9000
  muon_rate: 0.006
  learning_rate: 0.003
  weight_decay: 0.025
  class_weight: 0.45
  shape_weight: 0.5
  event_weight: 0.3
  max_shift: 6
  pile_up: 0.2
  fine_tune_rate: 0.75
  vary_readout: 0.03
  precision: auto
