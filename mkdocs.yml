site_name: neoljax
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
    - navigation.top
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css:
  - stylesheets/extra.css
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
hooks:
  - scripts/mkdocs_hooks.py
watch:
  - neoljax
plugins:
  - search:
      # A dotted name, such as `search.add_node`, is one token.
      separator: '[\s\-,:;!=\[\]()"`/]+|\.(?!\w)'
      fields:
        tags: {boost: 2000}  # scripts/mkdocs_hooks.py tags API entries
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/griffe_extension.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "^__(getitem|len|iter|call)__$"]
            heading_level: 3
            inherited_members: true
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_members_full_path: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Experiments:
          - how-to/run-an-experiment.md
          - how-to/sweep-hyperparameters.md
          - how-to/extend-a-sweep.md
          - how-to/checkpoint-and-resume.md
          - how-to/config-files.md
          - how-to/curricula.md
          - how-to/gpus.md
          - how-to/notebooks.md
          - how-to/migrate-from-neat-python.md
      - Tasks:
          - how-to/define-a-task.md
          - how-to/gymnasium.md
          - how-to/physics-libraries.md
          - how-to/multi-agent.md
          - how-to/wide-inputs.md
      - Searches, rules and networks:
          - how-to/multi-objective.md
          - how-to/novelty-search.md
          - how-to/cma-mae.md
          - how-to/restarts.md
          - how-to/ctrnn.md
          - how-to/define-a-rule.md
          - how-to/define-a-search.md
      - Analysis and export:
          - how-to/lineage.md
          - how-to/recording.md
          - how-to/export-a-network.md
          - how-to/onnx.md
          - how-to/equations.md
  - Concepts:
      - Searches:
          - concepts/choosing-a-search.md
          - concepts/neat.md
          - concepts/genome-size.md
          - concepts/rtneat.md
          - concepts/odneat.md
          - concepts/cgneat.md
          - concepts/evolution-strategies.md
          - concepts/quality-diversity.md
      - Networks and learning:
          - concepts/networks.md
          - concepts/encodings.md
          - concepts/plasticity-rules.md
      - Evaluation:
          - concepts/champion-selection.md
          - concepts/statistics.md
          - concepts/executors.md
          - concepts/reproducibility.md
      - concepts/glossary.md
  - Reference:
      - Python API:
          - reference/api/index.md
          - reference/api/experiments.md
          - reference/api/results.md
          - reference/api/networks.md
          - reference/api/ask-tell.md
          - reference/api/genome.md
          - reference/api/task-interface.md
          - reference/api/tasks.md
          - reference/api/rules.md
          - reference/api/search-interface.md
          - reference/api/searches.md
          - reference/api/encodings.md
          - reference/api/statistics.md
          - reference/api/plots.md
      - Command line: reference/cli.md
      - Settings reference: reference/settings.md
      - reference/presets.md
      - reference/tasks.md
      - reference/result-columns.md
      - reference/file-formats.md
  - Results:
      - results/index.md
      - results/speed.md
      - results/scores.md
      - results/search-quality.md
      - results/fidelity.md
      - Studies:
          - results/neat-2002.md
          - results/neol.md
          - results/regret.md
          - results/plasticity.md
          - results/fly.md
          - results/self-reward.md
  - Development:
      - development/architecture.md
