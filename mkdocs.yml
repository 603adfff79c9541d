site_name: jaxgrowth
strict: true
use_directory_urls: false  # so that site/index.html opens with no server
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network
  navigation_depth: 2

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}  # tests/test_docstrings.py is stricter
            members: false
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            show_labels: false
            separate_signature: true

nav:
  - Begin:
      - index.md
      - tutorial.md
      - choosing.md
      - r.md
      - cli.md
  - Prepare data:
      - data.md
      - scores.md
  - Analyse a study:
      - describe.md
      - groups.md
      - clusters.md
      - child.md
      - joint.md
      - velocity.md
      - comparison.md
      - bayesian.md
      - saving.md
  - Design one:
      - trials.md
      - trial_methods.md
      - methods.md
      - simulation.md
  - Match other work:
      - papers.md
      - migrating.md
  - Background:
      - models.md
      - formulas.md
      - performance.md
      - limits.md
      - architecture.md
      - changelog.md
  - Reference:
      - reference/index.md
      - reference/data.md
      - reference/models.md
      - reference/fitting.md
      - reference/results.md
      - reference/prediction.md
      - reference/checking.md
      - reference/velocity.md
      - reference/simulation.md
      - reference/bayesian.md
      - reference/plot.md
      - reference/errors.md
