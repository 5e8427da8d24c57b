# Our best generator for dense showers: a wavefront of voxels at each step.
generator:
  voxels:
    width: 64
    screen_width: 16
    components: 6
training:
  epochs: 20
  batch_showers: 8
  batch_cells: 200000
  learning_rate: 0.008
  muon_rate: 0.008
