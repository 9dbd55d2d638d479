#!/bin/bash
# Runs a command on a VM, at a fraction of what SSH costs under emulation.
#
# Usage: remote.sh ADDRESS WORD...
#
# Two lines go out: the quoted words, and standard input in base64. Three come
# back: the exit status, and standard output and standard error in base64.
set -eu

exec 3<>"/dev/tcp/$1/2222"
shift
printf '%s\n' "${*@Q}" "$(base64 -w0)" >&3
{ read -r -t 600 status && read -r output && read -r errors; } <&3
base64 -d <<<"$output"
base64 -d <<<"$errors" >&2
exit "$status"
