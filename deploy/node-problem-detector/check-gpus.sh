#!/bin/sh
# A plugin for node-problem-detector, which reads 0 as well, 1 as a problem and the rest as unknown.
# Its arguments go to `warpwatch status`. docs/guides/kubernetes.md has more.

report=$(warpwatch status --check --host-only "$@" 2>&1)
verdict=$?
# The first line becomes the condition's message.
printf '%s\n' "$report" | head -n 1
# Version 0.1.0 has no --check and refuses it with 2, so that status alone is no verdict.
case $verdict:$report in
    0:* | 1:*) exit 0 ;;
    2:*" is failing: "*) exit 1 ;;
    *) exit 2 ;;
esac
