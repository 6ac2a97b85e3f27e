site_name: Slope
site_description: An autodiff compiler with PyTorch's tensors and JAX's transforms
copyright: The Slope contributors, under the MIT licence
use_directory_urls: false # so that site/index.html can be read without a server

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Home: index.md
  - Start:
      - quickstart.md
      - pytorch.md
      - porting.md
      - examples.md
  - Write:
      - tensors.md
      - transforms.md
      - nn.md
      - low-precision.md
      - scientific.md
      - dims.md
      - files.md
      - array-api.md
  - Run:
      - backends.md
      - halide.md
      - iree.md
      - devices.md
      - export.md
      - mpi.md
      - profiling.md
      - performance.md
  - Extend:
      - write-a-primitive.md
      - write-a-backend.md
      - architecture.md
      - loops.md
      - development.md
  - API reference:
      - reference/slope.md
      - reference/jit.md
      - reference/nn.md
      - reference/functional.md
      - reference/optim.md
      - reference/scientific.md
      - reference/others.md
      - reference/errors.md
      - reference/array_api.md
      - reference/dims.md
      - reference/mpi.md
      - reference/torch.md
      - reference/extend.md
      - reference/backend.md
      - reference/backends.md

exclude_docs: "*.py"

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - packages/slope-core/src
            - packages/slope-numpy/src
            - packages/slope-iree/src
            - packages/slope-halide/src
            - packages/slope-dims/src
            - packages/slope-mpi/src
            - packages/slope-torch/src
          options:
            extensions: [docs/reference/unpacked.py, docs/reference/grouped.py]
            preload_modules: [math]
            docstring_style: null
            filters: ["!^_", "^__call__$", "^__init__$", "^__array_(api|namespace)"]
            group_by_category: false
            show_source: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            merge_init_into_class: true
            annotations_path: source
            separate_signature: true
            show_signature_annotations: true
            line_length: 80
