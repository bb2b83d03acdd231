site_name: napari-bpt-retrieval
site_description: Paint a thing in one image, and get it back, with masks, from a whole collection

theme:
  name: readthedocs

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters:
              - "!^_"
              # The engine's own use of the public classes.
              - "!^(of|as_checked|as_question|change_details|with_verdict|with_mask|slice_at|keeps)$"
              - "!^(analyse|describe|digests|each_network|load_networks|mask_network)$"
              - "!^(guessed_readings|paint_of|suits|view|view_at|layer_of|repeats|standing)$"
              - "!^(has_scales_of|scales_of|edited|weights_for|differences|recipe)$"
              - "!^(coverage|estimate_counts|plan_files)$"
              - "!^(blind_to|columns_of|is_outdated_by|unet|with_model)$"
            inherited_members: true
            members_order: source
            heading_level: 3
            separate_signature: true
            show_root_full_path: false
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

markdown_extensions:
  - admonition
  - attr_list
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - How to:
      - dock.md
      - trust.md
      - training.md
      - several-regions.md
      - mending.md
      - images.md
      - microscopy.md
      - stacks.md
      - intensities.md
      - large-collections.md
      - tables.md
      - export.md
  - Reference:
      - glossary.md
      - settings.md
      - command-line.md
      - api.md
      - reference.md
      - formats.md
      - index-format.md
      - figures.md
      - limits.md
  - Background:
      - method.md
      - architecture.md
      - refitting.md
      - release.md
