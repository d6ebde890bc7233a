site_name: Calibrant
site_description: Whether a model's confidence can be believed, how sure that answer is, and how to fix it.
site_dir: build/site
strict: true
use_directory_urls: false  # So that the pages also open from a folder, with no server.
exclude_docs: "*.py"
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false  # Its fonts would come from another host.
  icon: {logo: material/chart-scatter-plot}
  palette: {primary: blue grey, accent: deep orange}
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra: {generator: false}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.saneheaders
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false, warn_missing_types: false, warn_unknown_params: false}
            docstring_section_style: list
            extensions: ["docs/site/hooks.py:Docstrings"]
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Start here: README.md
  - Recipes:
      - A classifier for a paper: recipes/classifier-for-a-paper.md
      - A clinical risk model: recipes/clinical-risk-model.md
      - A segmentation: recipes/segmentation.md
      - A detector: recipes/detector.md
      - A language model: recipes/language-model.md
      - A rare event in production: recipes/rare-event.md
      - A release gate: recipes/release-gate.md
      - Abstention in a service: recipes/abstention-in-a-service.md
      - A judge's marks: recipes/calibrating-a-judge.md
      - Where a model is off: recipes/where-is-it-off.md
      - A daily monitor: recipes/daily-monitor.md
  - How do I get my data in?:
      - input.md
      - formats.md
      - tasks.md
      - outcomes.md
      - vision.md
      - language-models.md
      - scale.md
      - integrations.md
  - Is my model calibrated?:
      - report.md
      - figures.md
      - clinical.md
      - groups.md
      - segments.md
      - monitor.md
  - Which model is better?:
      - comparing.md
      - experiments.md
      - paper.md
  - How do I fix it, or act on it?:
      - calibrators.md
      - abstention.md
      - sets.md
  - Can I trust the numbers?:
      - measures.md
      - unbinned.md
      - intervals.md
      - methods.md
      - calibrator-methods.md
      - abstention-methods.md
      - other-libraries.md
      - studies.md
      - benchmarks.md
      - limits.md
  - Reference:
      - command-line.md
      - Python API: [All names: api.md]
      - calibrator-format.md
      - rule-format.md
      - development.md
