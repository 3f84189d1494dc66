# shellcheck shell=bash
# A bare Debian in a temporary folder, for the scripts beside this one. It needs root.

# shellcheck source=scripts/build.sh
source "${BASH_SOURCE[0]%/*}/../../scripts/build.sh"

((EUID == 0)) || die "debootstrap and chroot need root"
require debootstrap=debootstrap git=git

scratch=$(mktemp -d -t ppl-debian-XXXXXX)
trap '[[ ${PPL_KEEP:-} ]] || rm -rf --one-file-system "$scratch"' EXIT

# inside USER COMMAND... runs in that user's home, and sees nothing of this environment but how it
# reaches the network. The mounts end with it.
inside() {
  local home=/home/$1 network
  [[ $1 != root ]] || home=/root
  mapfile -t network < <(env | grep -iE '^(https?_proxy|no_proxy)=')
  # shellcheck disable=SC2016 # The inner shell expands these.
  unshare --mount sh -ec 'mount --bind "$0" "$0"
    for each in proc sys dev; do mount --rbind "/$each" "$0/$each"; done
    cd "$0" && pivot_root . mnt && umount --lazy /mnt && exec "$@"' "$system" \
    setpriv --reuid "$1" --regid "$1" --clear-groups \
    env --ignore-environment --chdir "$home" "HOME=$home" LANG=C.UTF-8 "${network[@]}" \
    PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    {SSL_CERT_FILE,PIP_CERT,REQUESTS_CA_BUNDLE}=/etc/ssl/outer.crt "${@:2}"
}

# make_debian SUITE sets `system` to a minimal one, which has the account `user`.
make_debian() {
  local file
  system=$scratch/$1
  echo "== debootstrap $1, in $system" >&2
  debootstrap --variant=minbase "$1" "$system" >"$scratch/log" 2>&1 ||
    die "debootstrap failed" "$(tail "$scratch/log")"
  # The second is there for whatever looks in the usual place, until apt replaces it.
  for file in outer.crt certs/ca-certificates.crt; do
    install -D --mode 644 /etc/ssl/certs/ca-certificates.crt "$system/etc/ssl/$file"
  done
  cp /etc/hosts "$system/etc"
  inside root useradd --create-home --user-group user
}

# copy_checkout USER gives that user the working tree's files, in ~/ppl.
copy_checkout() {
  inside "$1" mkdir ppl
  git -C "$root" ls-files -z --cached --others --exclude-standard |
    tar -C "$root" --create --null --ignore-failed-read --files-from - |
    inside "$1" tar -C ppl --extract
}
