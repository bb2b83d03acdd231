# For conda-forge's staged-recipes. docs/release.md says what to fill in.
context:
  version: "0.1.0"

package:
  name: napari-bpt-retrieval
  version: ${{ version }}

source:
  # Replace this line with the published sdist's `url:` and `sha256:`.
  path: ..

build:
  number: 0
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation -vv
  python:
    entry_points:
      - bpt-retrieval = napari_bpt_retrieval.cli:main

requirements:
  host:
    - python 3.11.*
    - hatchling >=1.27
    - pip
  run:
    - python >=3.11
    - dask-core >=2024.8
    - filelock >=4.7
    - imagecodecs >=2026.3.6
    - imageio >=2.36
    - liffile >=2026.2.16
    - llvmlite >=0.44
    - magicgui >=0.10.1
    - mrcfile >=1.5.4
    - napari >=0.10
    - nd2 >=0.12
    - nibabel >=5.5
    - numba >=0.61
    - numpy >=2.0
    - oiffile >=2026.2.8
    - packaging >=24.2
    - pandas >=2.2.2
    - pillow >=11.3
    - platformdirs >=4.3
    - psygnal >=0.14.2
    - pyarrow >=18
    - pydantic >=2.11
    - pydicom >=3.0.2
    - pylibczirw >=5.1.1
    - qtpy >=2.4
    - roifile >=2025.2.20
    - scikit-image >=0.25
    - scikit-learn >=1.5
    - scipy >=1.14
    - tifffile >=2026.3.3
    - tqdm >=4.66
    - typer >=0.26
    - zarr >=3.1.3

tests:
  - python:
      imports:
        - napari_bpt_retrieval
      pip_check: true
      python_version: 3.11.*
  - script:
      - bpt-retrieval --help
      - npe2 validate napari-bpt-retrieval

about:
  summary: Paint a thing in one image, and get it back, with masks, from a whole collection
  license: BSD-3-Clause
  license_file: LICENSE
  # Add `homepage:` here, and `extra: {recipe-maintainers: [...]}` below.
