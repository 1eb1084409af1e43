site_name: facespan
site_description: Face recognition of enrolled people, in photos and video, on a CPU.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [src]

# An entry that ends in "/" stands for every page of that directory (see docs/hooks.py).
nav:
  - index.md
  - installation.md
  - tutorial.md
  - Basics: basics/
  - Archive: archive/
  - Video editing: video-editing/
  - Cameras: cameras/
  - Applications: applications/
  - Research: research/
  - Reference: reference/
  - Explanation: explanation/
  - Benchmarks: benchmarks/
  - glossary.md
  - Project: project/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would load from another host
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    primary: teal
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      toc_depth: 3
