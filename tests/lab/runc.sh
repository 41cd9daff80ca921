#!/bin/sh
# Stands between containerd and runc on a stock box, and keeps containers from what belongs to the whole machine.
set -eu
# Without this folder, so that the last line finds the real one.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin

previous=
for argument; do
  if [ "$previous" = --bundle ]; then
    locked='"/sys","/proc/bus","/proc/fs","/proc/irq","/proc/sysrq-trigger"'
    for folder in /proc/sys/*; do
      [ "$folder" = /proc/sys/net ] || locked="$locked,\"$folder\""
    done
    # A box may neither shield a process from the OOM killer, nor grant devices that it lacks itself.
    # Only a privileged container comes without read-only paths.
    sed -i -E -e 's/"oomScoreAdj":-[0-9]+/"oomScoreAdj":null/' \
      -e 's/\{"allow":true,"access":"rwm"\}/{"allow":false,"access":"rwm"}/g' \
      -e 's/"devices":\[\{"path":[^]]*\]/"devices":[]/' \
      -e "/\"readonlyPaths\":/!s|\"linux\":\\{|&\"readonlyPaths\":[$locked],|" "$argument/config.json"
  fi
  previous=$argument
done
exec runc "$@"
