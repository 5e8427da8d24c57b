# Our best diffusion model: each layer's hits and energy, then the cells within their layers.
generator:
  layered:
    width: 64
    blocks: 4
    heads: 2
    expansion: 2
    layer_width: 128
    max_layer_hits: 63
    energy_bins: 128
    guidance: 1.2 # the best of 1.0, 1.2 and 1.4 against training showers
  sampler: second-order
  steps: 12
  churn: 0.5
training:
  epochs: 10
  batch_showers: 32
  learning_rate: 0.004
  muon_rate: 0.007
