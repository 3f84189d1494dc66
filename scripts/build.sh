# shellcheck shell=bash
# Defines `build`, for ./ppl, tests/run and scripts/lint. It reads these variables:
#
#   PPL_PRESET                   default, asan or tsan, from CMakePresets.json
#   PPL_WERROR                   ON or OFF; the build directory remembers it
#   PPL_CUDA, PPL_MPI            ON, OFF or AUTO; it remembers these too
#   PPL_CONDA                    ON builds with conda-forge's packages from then on; OFF forbids that
#   CMAKE_BUILD_PARALLEL_LEVEL   how many cores to use

root=$(readlink -f "${BASH_SOURCE[0]%/*}/..")
cores=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
preset=${PPL_PRESET:-default}

# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"

case $preset in
  default) build_dir=$root/build ;;
  asan | tsan) build_dir=$root/build/$preset ;;
  *) die "PPL_PRESET is \`$preset\`, and must be default, asan or tsan" ;;
esac

# shellcheck source=scripts/conda.sh
source "$root/scripts/conda.sh"

is_cached() { grep -qsxF -- "$1" "$build_dir/CMakeCache.txt"; }

# Ninja reruns CMake by itself when a CMakeLists.txt changes. This handles what it can't see.
configure() {
  local options=() option name
  for option in PPL_WERROR:BOOL PPL_CUDA:STRING PPL_MPI:STRING; do
    name=${option%:*}
    if [[ -n ${!name:-} ]]; then options+=("-D$option=${!name}"); fi
  done

  if [[ -e $build_dir/build.ninja ]] && is_cached "CMAKE_HOME_DIRECTORY:INTERNAL=$root"; then
    local changes=()
    for option in "${options[@]}"; do
      is_cached "${option#-D}" || changes+=("$option")
    done
    if ! command -v ccache >/dev/null && is_cached CMAKE_CXX_COMPILER_LAUNCHER:STRING=ccache; then
      changes+=(-DCMAKE_CXX_COMPILER_LAUNCHER:STRING=)
    fi
    if is_cached MPI_CXX_COMPILER:FILEPATH=MPI_CXX_COMPILER-NOTFOUND && has_mpi; then
      changes+=('-UMPI_*')
    fi
    if ((${#changes[@]} > 0)); then cmake --preset "$preset" "${changes[@]}"; fi
    return
  fi

  # CMake refuses a cache from another generator, or from before the checkout was moved.
  rm -rf "$build_dir/CMakeCache.txt" "$build_dir/CMakeFiles" "$build_dir/build.ninja"
  if command -v ccache >/dev/null; then options+=(-DCMAKE_CXX_COMPILER_LAUNCHER:STRING=ccache); fi
  [[ ${PPL_MPI:-} == OFF ]] || has_mpi || offer "${mpi_packages[@]}"
  offer_python "$build_dir/ppl-python"
  cmake --preset "$preset" "${options[@]}"
}

configure_with_system() {
  require "${build_packages[@]}" && configure
}

has_built() { [[ -n $(find "$root/build" -maxdepth 2 -name build.ninja) ]]; }

# The system's packages come first. They may be missing, too old, or not go together. Once they have
# served, a failure of CMake is not theirs.
configure_with_any() {
  if uses_conda && [[ ${PPL_CONDA:-} == OFF ]]; then
    die "PPL_CONDA is OFF, but this build uses conda-forge's packages" "Remove $root/build first."
  elif ! uses_conda && [[ ${PPL_CONDA:-} != ON ]]; then
    if [[ ${PPL_CONDA:-} == OFF ]] || { has_built && has_all "${build_packages[@]}"; }; then
      configure_with_system
      return
    elif ! find_conda >/dev/null; then
      (configure_with_system) || die "this system's packages can't build ppl" "$conda_advice"
      return
    elif has_all "${build_packages[@]}" || can_install; then
      if (configure_with_system); then return; fi
      echo "This system's packages can't build ppl. To try them again later, remove $root/build." >&2
    fi
  fi
  provide_conda
  configure
}

# build TARGET...
# Writes only to standard error, and nothing if no target is stale. Being a subshell, it leaves the
# caller's directory and input alone, and the lock ends with it.
build() (
  exec >&2 </dev/null
  cd "$root" || exit
  mkdir -p "$build_dir"
  exec {lock}<"$build_dir"
  flock "$lock"

  configure_with_any
  cd "$build_dir" || exit
  ninja -j "$cores" "$@" |
    sed -u -e '/^ninja: no work to do\.$/d' -e '/ Re-checking globbed directories\.\.\.$/d'
)
