# shellcheck shell=bash
# Builds with the packages of environment.yml, where the system's can't serve. It needs no root.

# shellcheck disable=SC2154 # scripts/build.sh sets it.
conda_prefix=$root/build/conda

find_conda() {
  local tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if type -P "$tool"; then return; fi
  done
  return 1
}

uses_conda() { [[ -e $conda_prefix/environment.yml ]]; }

# Conda's own activation would also set flags, and differs from tool to tool.
enter_conda() {
  export PATH=$conda_prefix/bin:$PATH
  export CMAKE_PREFIX_PATH=$conda_prefix PKG_CONFIG_PATH=$conda_prefix/lib/pkgconfig
  export CXX=$conda_prefix/bin/x86_64-conda-linux-gnu-c++
  export CXXFLAGS="-isystem '$conda_prefix/include'"
  export LDFLAGS="'-L$conda_prefix/lib' '-Wl,-rpath,$conda_prefix/lib' -Wl,--allow-shlib-undefined"
  export PPL_MPI=${PPL_MPI:-OFF} # The system's MPI goes with the system's compiler.
}

# Makes the environment, unless it is that of today's file.
provide_conda() {
  if ! cmp -s "$root/environment.yml" "$conda_prefix/environment.yml"; then
    local tool
    tool=$(find_conda) || die "there is no micromamba, mamba or conda to install ppl's packages"
    echo "Installing conda-forge's packages in $conda_prefix" >&2
    rm -rf "$conda_prefix" "$build_dir/build.ninja"
    "$tool" env create --yes --quiet --prefix "$conda_prefix" --file "$root/environment.yml"
    cp "$root/environment.yml" "$conda_prefix"
  fi
  enter_conda
}

if uses_conda; then enter_conda; fi
