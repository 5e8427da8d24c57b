# The bundled nova-hpst: hpst, made larger and gentler for a run of hours.
segmenter:
  hybrid:
    neighbors: 12
    hit_width: 48
    hit_heads: 2
    encoder_blocks: 1
    decoder_blocks: 2
    voxel_size:
    - 3
    - 4
    voxel_neighbors: 0
    voxel_width: 96
    voxel_heads: 3
    pair_blocks: 3
    pair_neighbors: 96
    set_blocks: 1
    edge_scale: 2.5
  prongs: embedding
  prong_channels: 16
  prong_shapes: true
  noise_probability: 0.65
training:
  epochs: 10
  batch_hits: 4500
  optimizer: muon
  muon_rate: 0.006
  learning_rate: 0.003
  class_weight: 0.35
  shape_weight: 0.5
  mirror: true
  max_shift: 6
  weight_decay: 0.025
