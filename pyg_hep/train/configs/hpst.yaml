# Our best segmenter, and the default.
segmenter:
  hybrid:
    neighbors: 12
    hit_width: 64
    hit_heads: 2
    encoder_blocks: 1
    decoder_blocks: 2
    voxel_size: [3, 4]
    voxel_neighbors: 8
    voxel_width: 96
    voxel_heads: 3
    set_blocks: 3
  prongs: embedding
  prong_channels: 16
training:
  epochs: 10
  batch_hits: 4000
  optimizer: muon
  muon_rate: 0.008
  learning_rate: 0.004
  class_weight: 0.4
  mirror: true
  max_shift: 6
