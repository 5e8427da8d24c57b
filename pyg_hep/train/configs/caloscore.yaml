# The paper's image model: layer energies, then 11 x 11 x 11 voxels, each in 512 DDIM steps.
generator:
  caloscore:
    widths: [32, 64, 96]
    blocks: 2
    first_stage_width: 128
    first_stage_layers: 5
  sampler: ddim
  steps: 512
training:
  epochs: 50
  batch_showers: 4
  learning_rate: 0.002
  muon_rate: 0.005
  max_validation_events: 200
