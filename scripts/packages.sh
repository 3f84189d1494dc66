# shellcheck shell=bash
# The Debian packages that ppl needs, and how to install those that are missing.

# Each is PACKAGE=PROOF, where the proof is a command or, if it has a slash, a header. Looking for
# these takes no time, and works where they didn't come from apt.
# shellcheck disable=SC2034 # Used by the scripts that source this one.
build_packages=(
  "g++=${CXX:-c++}"
  cmake=cmake
  ninja-build=ninja
  python3=python3
  antlr4=antlr4
  libantlr4-runtime-dev=antlr4-runtime/antlr4-runtime.h
  libfmt-dev=fmt/core.h
  libcli11-dev=CLI/CLI.hpp
  nlohmann-json3-dev=nlohmann/json.hpp
  libdnnl-dev=oneapi/dnnl/dnnl.hpp
  libhwy-dev=hwy/highway.h
  pkgconf=pkg-config
  libedit-dev=editline/readline.h
  libyaml-dev=./yaml.h
  libonig-dev=./oniguruma.h
  libutf8proc-dev=./utf8proc.h
  libarchive-dev=./archive_entry.h
  zlib1g-dev=./zlib.h
  libxxhash-dev=./xxhash.h
  libmimalloc-dev=./mimalloc.h
  catch2=catch2/
)

# ppl builds without these, but then can't link processes on CPUs. Any MPI will do.
# shellcheck disable=SC2034
mpi_packages=(libopenmpi-dev openmpi-bin)

# For chat templates and for Parquet. Debian 12 has no pyarrow, so these come from pip.
python_packages=('jinja2>=3.1.6' pyarrow)

# shellcheck disable=SC2034
conda_advice="With micromamba, mamba or conda on PATH, ppl builds from conda-forge's packages, and needs no root.
micromamba is a single file: https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"

has_mpi() { mpicxx -E -x c++ - <<<'#include <mpi.h>' &>/dev/null; }

die() {
  printf 'error: %s\n' "$1" >&2
  if (($# > 1)); then printf '%s\n' "${@:2}" >&2; fi
  exit 1
}

is_installed() {
  local proof=$1 prefix prefixes
  command -v "${proof%% *}" >/dev/null && return
  IFS=: read -ra prefixes <<<"/usr:/usr/local:${CMAKE_PREFIX_PATH:-}"
  for prefix in "${prefixes[@]}"; do
    [[ $proof == */* && -e $prefix/include/$proof ]] && return
  done
  return 1
}

can_install() {
  command -v apt-get >/dev/null || return
  ((EUID == 0)) || sudo --non-interactive true 2>/dev/null
}

# install_packages PACKAGE...
install_packages() {
  local as_root=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  local missing="these Debian packages are missing: $*"
  local advice=("Install them, as root, with:" "  apt-get update && apt-get install $*")

  command -v apt-get >/dev/null || die "$missing" "Install this system's equivalents."
  if ((EUID != 0)); then
    as_root=(sudo)
    # With nobody to ask for a password, sudo must not wait for one.
    [[ -t 2 ]] || as_root+=(--non-interactive)
    "${as_root[@]}" true 2>/dev/null || die "$missing" "${advice[@]}"
  fi

  echo "Installing $*" >&2
  # One unreachable source fails the update, yet the packages may come from another.
  "${as_root[@]}" "${apt[@]}" update >&2 </dev/null || true
  "${as_root[@]}" "${apt[@]}" install -y --no-install-recommends "$@" >&2 </dev/null ||
    die "$missing" "${advice[@]}"
}

# has_all PACKAGE=PROOF...
has_all() {
  local entry
  for entry in "$@"; do is_installed "${entry#*=}" || return; done
}

# require PACKAGE=PROOF...
require() {
  local entry missing=()
  for entry in "$@"; do
    is_installed "${entry#*=}" || missing+=("${entry%%=*}")
  done
  if ((${#missing[@]} > 0)); then install_packages "${missing[@]}"; fi
}

# offer PACKAGE... installs packages that ppl can do without, if that needs no password.
offer() {
  if can_install && (install_packages "$@"); then return; fi
  echo "Going on without $*" >&2
}

# offer_python FOLDER makes a virtual environment with ppl's Python packages, or else leaves none.
offer_python() {
  local venv=$1
  if [[ -e $venv/installed ]] && "$venv/bin/python3" -c ''; then return; fi
  python3 -c 'import ensurepip' 2>/dev/null || offer python3-venv
  echo "Installing ${python_packages[*]} in $venv" >&2
  if python3 -m venv --clear "$venv" &&
    "$venv/bin/python3" -m pip install --quiet --disable-pip-version-check --retries 1 \
      "${python_packages[@]}" >&2; then
    touch "$venv/installed"
    return
  fi
  rm -rf "$venv"
  echo "Going on without ${python_packages[*]}" >&2
}
