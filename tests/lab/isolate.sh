#!/usr/bin/env bash
# Runs a program in network, mount and PID namespaces of its own. However it ends, even by `kill -9` of this script,
# the kernel then ends its processes, mounts and links, and a reaper removes its folder and its cgroups.
set -euo pipefail

# A run within a run extends the outer one's name, so that the outer reaper covers both.
folder=$(mktemp -d --tmpdir "${HOSTGATE_LAB:-hostgate-lab}-XXXXXX")
export HOSTGATE_LAB=${folder##*/} TMPDIR=$folder

# shellcheck disable=SC2016
reap='
  read -r _
  cgroups() { find /sys/fs/cgroup -depth -path "*/$HOSTGATE_LAB*" "$@" 2>/dev/null; }
  while [ -n "$(cgroups)" ]; do
    # A frozen process outlives even SIGKILL.
    cgroups -name freezer.state | while read -r file; do echo THAWED >"$file"; done
    cgroups -type d -delete || sleep 0.2
  done
  until rm -rf "$TMPDIR"; do sleep 0.2; done
'
# The reaper waits for this pipe to close. It has its own session, so a signal to the whole job spares it.
exec {alive}> >(exec setsid sh -c "$reap" >/dev/null 2>&1)
reaper=$!

# The inner shell stays as process 1, which must collect orphans. A background job starts out deaf to Ctrl-C.
env --default-signal=INT,QUIT setpriv --pdeathsig KILL unshare --net --pid --mount-proc --kill-child \
  sh -c 'ip link set lo up && "$@"; exit $?' - "$@" {alive}>&- &
program=$!

finish() {
  exec {alive}>&-
  wait "$reaper"
}
trap finish EXIT
trap 'kill -9 "$program"; wait "$program" 2>/dev/null || exit 130' INT TERM HUP
wait "$program"
