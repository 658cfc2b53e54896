site_name: jaxrl
site_dir: site
use_directory_urls: false  # So that the pages also open from disk.
strict: true
validation:
  anchors: warn
  omitted_files: warn
not_in_nav: examples/*
hooks: [scripts/manual.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: false
            separate_signature: true
            show_signature_annotations: true
            extensions: [scripts/manual.py:Doctests]
            members_order: source
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
nav:
  - Start:
      - index.md
      - tutorial.md
      - guides/migrating.md
  - Training:
      - python.md
      - run.md
      - watching.md
      - runs.md
      - sweeps.md
      - command-line.md
      - hosts.md
  - Afterwards:
      - reports.md
      - export.md
  - Environments:
      - environments.md
      - simulators.md
      - atari.md
      - wrappers.md
      - guides/environment.md
  - Methods:
      - planning.md
      - tabular.md
      - deep.md
      - dqn.md
      - distributional.md
      - policy-gradients.md
      - continuous.md
  - Research:
      - guides/ablation.md
      - guides/algorithm.md
      - guides/network.md
      - guides/meta-learning.md
  - Reference:
      - reference.md
      - results.md
      - performance.md
      - architecture.md
      - changelog.md
