# What a build needs, from conda-forge. ./ppl makes this environment in build/conda where the
# system's packages can't serve. scripts/conda.sh adds CUDA's packages to the end of the list.
name: ppl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - gxx_linux-64
  - sysroot_linux-64=2.28  # That of RHEL 8, so that the build runs there and on anything later.
  - cmake
  - ninja
  - pkg-config
  - antlr
  - antlr-cpp-runtime
  - catch2
  - cli11
  - fmt
  - libarchive
  - libedit
  - libhwy
  - libutf8proc
  - mimalloc<3.2  # Later ones take huge pages, which add megabytes that no plan counts.
  - nlohmann_json
  - onednn
  - oniguruma
  - pybind11
  - xxhash
  - yaml
  - zlib
  - python
  - pip
