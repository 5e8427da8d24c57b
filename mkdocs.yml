site_name: pyg_hep
strict: true
theme:
  name: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Tutorials:
      - Segmenting events: tutorials/segmentation.md
      - A wire chamber: tutorials/wire_chambers.md
      - Generating showers: tutorials/showers.md
  - Your files:
      - files.md
      - NOvA: formats/nova.md
      - DUNE and NuML: formats/three_views.md
      - Tables and arrays: formats/tables.md
      - ePIC cells and images: formats/epic.md
      - CaloChallenge: formats/calo_challenge.md
      - EDM4hep and step2point: formats/cell_lists.md
      - Another format: formats/own_reader.md
  - Manual:
      - segmentation.md
      - showers.md
      - own_generator.md
      - training.md
      - own_model.md
      - scale.md
      - export.md
      - geant4.md
      - simulation.md
  - Layers:
      - layers.md
      - layers/view_attention_conv.md
      - layers/inter_view_attention.md
      - layers/set_attention_conv.md
      - layers/voxel_pool.md
      - layers/voxel_unpool.md
      - layers/deep_sets_score_net.md
      - layers/segmentation_head.md
      - layers/diffusion_head.md
  - Bundled models:
      - models/nova-hpst.md
      - models/argon-hpst.md
      - models/epic-showers.md
      - models/epic-fpcd.md
      - models/tungsten-showers.md
  - Reference:
      - results.md
      - api.md
      - architecture.md
      - contributing.md
