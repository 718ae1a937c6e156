#!/usr/bin/env bash
# Puts Debian's promtool in FOLDER/bin, without root or any change to the system.
set -euo pipefail
mkdir -p "$1/bin"
bin=$(realpath "$1/bin")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

apt=(apt-get -qq -o "Dir::State::Lists=$work" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
# It is part of `prometheus` in Debian 12, and a package of its own in later releases.
"${apt[@]}" download '?or(?exact-name(prometheus),?exact-name(promtool))'
for package in *.deb; do
  dpkg-deb --extract "$package" root
done
mv root/usr/bin/promtool "$bin"
