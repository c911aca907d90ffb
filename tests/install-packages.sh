#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu

for package; do
  shift
  case $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) in
  installed*) ;;
  *) set -- "$@" "$package" ;;
  esac
done
[ $# -gt 0 ] || exit 0

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
as_root apt-get update -q
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$@"
