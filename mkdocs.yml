site_name: napari-bpt-retrieval
site_description: Paint a thing in one image, and get it back, with masks, from a whole collection

theme:
  name: readthedocs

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
      - formats.md
      - index-format.md
      - figures.md
      - limits.md
  - Background:
      - method.md
      - architecture.md
      - release.md
