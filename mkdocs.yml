# The manual as a site: `make site` builds it, and `.venv/bin/mkdocs serve` shows it while you write.
site_name: cuwheel
site_description: A build backend for Python packages with CUDA code.
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [CHANGELOG.md]

theme:
  name: material
  font: false # The reader's own fonts, so that a page loads nothing from another host.
  features:
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to the light theme }
extra_css: [site.css]

plugins: [search]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Building:
          - guides/new-project.md
          - guides/move-in.md
          - guides/recipes.md
          - guides/pytorch-extensions.md
          - guides/nvidia-libraries.md
          - guides/native-libraries.md
          - guides/cmake.md
          - guides/other-systems.md
          - guides/mirrors.md
      - Shipping:
          - guides/release.md
          - guides/one-wheel.md
          - guides/large-releases.md
          - guides/freezing.md
          - guides/packagers.md
  - Concepts:
      - concepts/how-a-build-works.md
      - concepts/cache.md
      - concepts/selector.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/sources.md
      - reference/toolkits.md
      - reference/linking.md
      - reference/cache.md
      - reference/setup-py.md
      - reference/cmake.md
      - reference/pytorch-extensions.md
      - reference/merging.md
      - reference/release.md
      - reference/other-systems.md
      - reference/output.md
      - reference/speed.md
  - Troubleshooting: troubleshooting.md
  - Kernel tools:
      - kernel-tools/index.md
      - kernel-tools/kernels.md
      - kernel-tools/pytorch.md
      - kernel-tools/fusion.md
      - kernel-tools/fusion-functions.md
      - kernel-tools/torch-compile.md
      - kernel-tools/export.md
  - Development:
      - development.md
      - changelog.md
