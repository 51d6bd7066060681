# shellcheck shell=bash
# Version 1 of the kept homes and the marks. Their paths are their format, so a script stands for them.
key() { printf %s "$1" | sha256sum | cut -c-64; }
mark() { mkdir -p "marks/v1/$1" && ln -s "$2" "marks/v1/$1/$(key "$2")"; }

mkdir -p ~/.local/state/caisson && cd ~/.local/state/caisson || exit
home="homes/v1/$(key ~/project)/home+claude"
mkdir -p "$home"
echo kept > "$home/history"
mark writable ~/old
mark project ~/old
mark policy ~/shared/ci.toml
