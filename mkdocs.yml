site_name: trusseg
use_directory_urls: false  # So that the site opens from a folder.
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_source: false, docstring_options: {warnings: false}}
nav:
  - index.md
  - Using it: [inputs.md, outputs.md, protocols.md, corrections.md, slicer.md, node.md, conformance.md, live.md]
  - Testing it: [accuracy.md, commissioning.md, evaluation.md, benchmarks.md]
  - Building on it: [python.md, training.md, bundles.md, methods.md, experiments.md, architecture.md, api.md]
  - glossary.md
