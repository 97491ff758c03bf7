site_name: rollick
site_description: Deep reinforcement learning in JAX
use_directory_urls: false # so that the site also opens from disk
exclude_docs: /hooks/
hooks: [docs/hooks/reference.py, docs/hooks/combinations.py, docs/hooks/pages.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

theme:
  name: material
  font: false # the default is fetched from Google
  features: [content.code.copy, navigation.footer, navigation.tabs, toc.integrate]
extra_css: [wide.css]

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
            separate_signature: true
            show_if_no_docstring: true
            show_overloads: false
            show_root_heading: true
            show_signature_annotations: true

# A page that is not listed joins the section named as its folder is, or else Guides.
nav:
  - Home: index.md
  - Getting started:
      - Installation: install.md
      - "Tutorial: your own environment": tutorial.md
      - "Tutorial: beat a baseline": deciding.md
      - "Tutorial: improve a PID": tank.md
      - "Tutorial: into production": production.md
      - Automatic training: auto.md
      - Choosing an algorithm: choosing.md
      - From Stable-Baselines3: sb3.md
      - FAQ: faq.md
  - Guides:
      - Training and evaluating: training.md
      - Hyperparameters: settings.md
      - Checkpoints and resuming: resuming.md
      - Your own loop: own-loop.md
      - Callbacks and curricula: callbacks.md
      - Sample-efficient RL: few-steps.md
      - Residual RL: control.md
      - Real machines: machines.md
      - Offline RL: logs.md
      - Contextual bandits: bandits.md
      - Off-policy evaluation: estimating.md
      - Constrained RL: limits.md
      - Multi-agent RL: teams.md
      - Self-play: games.md
      - Memory, goals and exploration: options.md
      - Comparing and explaining: comparing.md
      - Seeds and reports: seeds.md
      - Sweeps and tuning: sweeps.md
      - GPUs and several devices: devices.md
      - Videos and tracking: watching.md
      - Notebooks: notebooks.md
      - "Deployment: serving": serving.md
      - "Deployment: ONNX and C": export.md
      - Custom networks and algorithms: extending.md
  - Environments:
      - Your own environment: environments.md
      - Suites: suites.md
      - Pixels and Atari: pixels.md
      - Sets and graphs: lists.md
      - Hybrid and large actions: actions.md
      - Parameterised actions: parameterised.md
      - Built-in tasks: tasks.md
      - Unity: unity.md
      - TORCS: torcs.md
      - CityLearn: citylearn.md
  - Algorithms: []
  - Reference:
      - Python API: api.md
      - Flags:
          - flags.md
      - What combines: combining.md
      - File formats: formats.md
  - Results:
      - Main results: results.md
      - scores.md
      - curves.md
  - Development:
      - architecture.md
      - contributing.md
      - changelog.md
