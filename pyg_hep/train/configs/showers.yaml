# Our best generator, and the default: one cell after another, on the grid.
generator:
  cell_by_cell:
    width: 128
    summed_channels: 24
    energy_bins: 64
    fold: true # set it to false if a magnetic field, say, breaks the grid's mirror symmetry
training:
  epochs: 12
  batch_showers: 64
  learning_rate: 0.004
  muon_rate: 0.006
