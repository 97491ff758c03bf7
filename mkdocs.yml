site_name: rollick
site_description: Deep reinforcement learning in JAX
use_directory_urls: false # so that the site also opens from disk
exclude_docs: /hooks/
hooks: [docs/hooks/reference.py, docs/hooks/combinations.py, docs/hooks/pages.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: material
  font: false # the default is fetched from Google
  features: [content.code.copy, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true

# A page that is not listed joins the section named as its folder is, or else Guides.
nav:
  - Home: index.md
  - tutorial.md
  - deciding.md
  - auto.md
  - choosing.md
  - sb3.md
  - Guides:
      - training.md
      - settings.md
      - resuming.md
      - machines.md
      - combining.md
      - options.md
      - logs.md
      - estimating.md
      - comparing.md
      - limits.md
      - seeds.md
      - sweeps.md
      - devices.md
      - watching.md
      - callbacks.md
      - export.md
      - extending.md
  - Environments:
      - environments.md
      - suites.md
      - pixels.md
      - teams.md
      - lists.md
      - actions.md
      - games.md
      - parameterised.md
      - tasks.md
      - unity.md
      - torcs.md
      - citylearn.md
  - Algorithms: []
  - Flags:
      - flags.md
  - api.md
  - formats.md
  - results.md
  - curves.md
  - architecture.md
  - contributing.md
  - changelog.md
