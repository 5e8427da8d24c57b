generator:
  cell_by_cell: {}
training:
  epochs: 10
  batch_showers: 96
  learning_rate: 0.004
  muon_rate: 0.004
  fine_tune_rate: 0.75
