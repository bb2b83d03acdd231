name: napari-bpt-retrieval
display_name: BPT Retrieval
visibility: public
categories: [Annotation, Segmentation, Image Processing]
contributions:
  commands:
    - id: napari-bpt-retrieval.dock
      title: Region search
      python_name: napari_bpt_retrieval.plugin.dock:SearchDock
    - id: napari-bpt-retrieval.sample
      title: Open the sample query
      python_name: napari_bpt_retrieval.plugin.contributions:sample_query
    - id: napari-bpt-retrieval.sample_coins
      title: Open the sample of coins
      python_name: napari_bpt_retrieval.plugin.contributions:sample_coins
    - id: napari-bpt-retrieval.read_search
      title: Open a saved search
      python_name: napari_bpt_retrieval.plugin.contributions:get_reader
  widgets:
    - command: napari-bpt-retrieval.dock
      display_name: Region search
  menus:
    napari/layers/segment:
      - command: napari-bpt-retrieval.dock
  sample_data:
    - command: napari-bpt-retrieval.sample
      key: query
      display_name: Painted query and a folder of photos
    - command: napari-bpt-retrieval.sample_coins
      key: coins
      display_name: Trays of coins to count
  readers:
    - command: napari-bpt-retrieval.read_search
      filename_patterns: ["*.bptsearch"]
      accepts_directories: false
