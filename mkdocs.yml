site_name: clustrax
site_dir: build/docs
theme: readthedocs
validation:
  anchors: warn
nav:
  - Which algorithm: index.md
  - Using:
      - tables.md
      - commands.md
      - scikit-learn.md
      - inputs.md
      - choosing-k.md
      - metrics.md
      - plots.md
      - saved-models.md
  - Algorithms: [breathing.md, penalty.md, fuzzy.md, harmonic.md, overlapping.md, density.md, baselines.md, nmf.md]
  - Building: [composing.md, hybrids.md, plugins.md, architecture.md, development.md]
  - Scaling: [batches.md, large-data.md, devices.md, benchmarks.md]
  - api.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [framework, plugins]
          options:
            heading_level: 3
            merge_init_into_class: true
            show_root_toc_entry: false
            show_source: false
            docstring_options: { warnings: false, ignore_init_summary: true }
