#!/bin/sh
# Runs a command while the agent keeps off the NVIDIA driver, and exits as that command does:
#
#     step-aside.sh sh -c 'dnf -y upgrade "nvidia-driver*" && modprobe -r nvidia_uvm nvidia'
#
# docs/guides/upgrade.md has more.

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT]..." >&2; exit 2; }
systemctl is-active --quiet warpwatch || exec "$@"

# The agent resumes however this ends. If this script is killed outright, the pause runs out.
trap 'status=$?; warpwatch resume >&2; exit $status' EXIT
trap 'exit 130' HUP INT TERM
warpwatch pause --duration 2h >&2 || exit
"$@"
