site_name: fastboost
site_description: Gradient boosting, AdaBoost and random forests in Python and Numba
site_dir: build/site
use_directory_urls: false # so that the built site also opens from disk
exclude_docs: |
  *.py
  __pycache__/

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # fetch nothing from other hosts
  icon:
    logo: material/file-tree
  features: [navigation.sections, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: indigo
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: indigo
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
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
            extensions: [mkdocs_griffe.py]
            filters: ["!^_"]
            inherited_members: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Train:
      - Input data: tables.md
      - The default fit: defaults.md
      - Tuning: estimators.md
      - Losses and ranking: losses.md
      - Early stopping and checkpoints: control.md
  - Other models:
      - AdaBoost: adaboost.md
      - Trees and forests: trees.md
      - Bagging and stacking: blending.md
      - Object detection: vision.md
  - Understand a model:
      - SHAP and importances: explaining.md
      - Plots: plotting.md
      - Prediction intervals: intervals.md
  - Deploy and scale:
      - Saving and loading: saving.md
      - Export: export.md
      - Threads and compilation: running.md
      - Dask: dask.md
      - GPU: gpu.md
  - Reference:
      - API:
          - Overview: api/index.md
          - Gradient boosting: api/gradient-boosting.md
          - AdaBoost: api/adaboost.md
          - Trees and forests: api/trees.md
          - Loading and export: api/export.md
          - Plotting: api/plotting.md
          - Dask: api/dask.md
          - Vision: api/vision.md
      - Algorithms: algorithms.md
      - Performance: performance.md
  - Contribute:
      - Architecture: architecture.md
      - Development: development.md
