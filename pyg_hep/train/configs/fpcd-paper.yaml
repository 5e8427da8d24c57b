# The paper's point-cloud model: totals, then free points, each in 512 DDIM steps.
generator:
  point_cloud:
    width: 64
    blocks: 8
    heads: 1
    expansion: 4
    first_stage_width: 128
    first_stage_layers: 5
  sampler: ddim
  steps: 512
training:
  epochs: 50
  batch_showers: 32
  learning_rate: 0.003
  muon_rate: 0.006
