# shellcheck shell=bash
# Builds with the packages of environment.yml, where the system's can't serve. It needs no root.

# shellcheck disable=SC2154 # scripts/build.sh sets it.
conda_prefix=$root/build/conda

# These hold GCC to a release that nvcc takes. A build with CUDA 12 runs on the drivers of 12 and 13,
# and 12.8 is what the first drivers for a B200 take.
cuda_packages=(cuda-version=12.8 cuda-nvcc cuda-cudart-static cuda-driver-dev cuda-nvrtc cuda-nvtx-dev
  libcublas-dev cudnn nccl)

find_conda() {
  local tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if type -P "$tool"; then return; fi
  done
  return 1
}

uses_conda() { [[ -e $conda_prefix/environment.yml ]]; }

# An environment keeps what it has, since a cluster's nodes differ in what they show.
wants_cuda() {
  if [[ ${PPL_CUDA:-} == ON || -e $conda_prefix/bin/nvcc ]]; then return 0; fi
  if [[ ${PPL_CUDA:-} == OFF ]] || uses_conda; then return 1; fi
  is_installed nvcc || is_installed nvidia-smi || [[ -e /usr/local/cuda/bin/nvcc ]]
}

# enter_conda PREFIX
# Conda's own activation would also set flags, and differs from tool to tool.
enter_conda() {
  export PATH=$1/bin:$PATH
  export CMAKE_PREFIX_PATH=$1 PKG_CONFIG_PATH=$1/lib/pkgconfig
  export CXX=$1/bin/x86_64-conda-linux-gnu-c++
  export CXXFLAGS="-isystem '$1/include'"
  export LDFLAGS="'-L$1/lib' '-Wl,-rpath,$1/lib' -Wl,--as-needed,--allow-shlib-undefined"
  export PPL_MPI=${PPL_MPI:-OFF} # The system's MPI goes with the system's compiler.
}

# conda_create PREFIX PACKAGE...
# The three tools agree on this command, though not on how they read the channels of a file.
conda_create() {
  local tool
  tool=$(find_conda) || die "ppl's packages can't be installed" "$conda_advice"
  echo "Installing conda-forge's packages in $1" >&2
  "$tool" create --yes --override-channels --channel conda-forge --prefix "$@" >&2 ||
    die "$tool could not install the packages"
}

# make_conda PREFIX [PACKAGE...] makes an environment of environment.yml and those further packages,
# unless it is there. If that fails, the earlier one stays. Otherwise the builds around it, which
# hold its compiler's path or the system's, are configured anew.
make_conda() (
  prefix=$1 around=${1%/*}
  wanted=$(cat "$root/environment.yml" && for package in "${@:2}"; do echo "  - $package"; done)
  mkdir -p "$around"
  exec {lock}>"$prefix.lock"
  flock "$lock"
  if cmp -s - "$prefix/environment.yml" <<<"$wanted"; then return; fi

  if [[ -e $prefix/environment.yml ]]; then rm -rf "$prefix.old" && mv "$prefix" "$prefix.old"; fi
  trap 'if [[ -e $prefix.old ]]; then rm -rf "$prefix" && mv "$prefix.old" "$prefix"; fi' EXIT
  rm -rf "$prefix"
  mapfile -t packages < <(sed -nE '/^dependencies:/,$ s/^  - ([^ ]+).*/\1/p' <<<"$wanted")
  conda_create "$prefix" "${packages[@]}"
  echo "$wanted" >"$prefix/environment.yml"
  rm -rf "$prefix.old" "$around"/{,*/}{build.ninja,CMakeCache.txt}
)

provide_conda() {
  if wants_cuda; then make_conda "$conda_prefix" "${cuda_packages[@]}"; else make_conda "$conda_prefix"; fi
  enter_conda "$conda_prefix"
}

if uses_conda; then enter_conda "$conda_prefix"; fi
