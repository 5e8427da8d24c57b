# Our best segmenter, and the default.
segmenter:
  hybrid:
    neighbors: 12
    hit_width: 48
    hit_heads: 2
    encoder_blocks: 1
    decoder_blocks: 1
    voxel_size: [3, 4]
    voxel_neighbors: 0
    voxel_width: 64
    voxel_heads: 2
    pair_blocks: 3
    pair_neighbors: 96
    set_blocks: 1
    edge_scale: 2.5
  prongs: embedding
  prong_channels: 16
  prong_shapes: true
training:
  epochs: 10
  batch_hits: 3500
  optimizer: muon
  muon_rate: 0.008
  learning_rate: 0.004
  class_weight: 0.35
  shape_weight: 0.5
  mirror: true
  max_shift: 6
