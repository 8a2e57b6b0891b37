site_name: graphseg
site_description: Images and volumes as explicit Markov networks

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code, so the site needs no network.
  navigation_depth: 3

nav:
  - index.md
  - Networks:
      - concepts.md
      - potentials.md
      - dense.md
      - engines.md
      - cuts.md
      - higher-order.md
      - partitions.md
      - sampling.md
      - learning.md
      - classifiers.md
      - torch.md
      - factors.md
      - exchange.md
      - superpixels.md
      - own-potentials.md
      - extending.md
  - Models:
      - models.md
      - robust.md
      - scribbles.md
      - pixels.md
      - texture.md
      - nuclei.md
      - saved-models.md
  - At work:
      - cli.md
      - files.md
      - experiments.md
      - large-data.md
      - plots.md
      - coming-from.md
  - Figures:
      - figures.md
      - figures/cuts.md
      - figures/dense.md
      - figures/moves.md
      - figures/higher-order.md
      - figures/engines.md
      - figures/partitions.md
      - figures/robust.md
      - figures/learning.md
      - figures/nuclei.md
      - figures/files.md
  - Reference:
      - api.md
      - architecture.md
      - bibliography.md

hooks: [docs/api_hook.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # Engines document the options that they inherit.
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_source: false
