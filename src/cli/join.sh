#!/bin/sh
# Installs hostgate's agent on this box, and has it join. Run it as root; its arguments go to the agent.
# It holds a token, so keep it as you would a password.
set -eu

fail() {
  echo "error: $1" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# A function, so that a script which is cut short runs nothing.
join() {
  [ "$(id -u)" = 0 ] || fail 'this changes the machine; run it as root'
  case $(uname -m) in
    x86_64) file=hostgate-linux-amd64 ;;
    aarch64) file=hostgate-linux-arm64 ;;
    *) fail "there is no agent for the architecture $(uname -m)" ;;
  esac
  if ! has curl; then
    echo 'installing curl' >&2
    if has apt-get; then
      export DEBIAN_FRONTEND=noninteractive
      apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends curl
    elif has dnf; then
      dnf --quiet --assumeyes install curl
    fi </dev/null >/dev/null || :
    has curl || fail 'this box has no curl, and cannot install it'
  fi

  # Not in /tmp or /run, where programs may be forbidden.
  folder=$(mktemp -d /var/lib/hostgate-join.XXXXXX)
  trap 'rm -rf "$folder"' EXIT
  trap 'exit 1' HUP INT TERM
  mkdir "$folder/no-other-ca"
  cat >"$folder/ca.crt" <<'END'
@AUTHORITY@
END
  cat >"$folder/bootstrap.kubeconfig" <<'END'
@KUBECONFIG@
END
  # On its input, so that no process list shows the token.
  curl --disable --config - --fail --silent --show-error --retry 5 --connect-timeout 20 --speed-time 60 \
    --cacert "$folder/ca.crt" --capath "$folder/no-other-ca" --output "$folder/hostgate" '@URL@'"$file" <<'END' ||
header = "Authorization: Bearer @TOKEN@"
END
    fail "cannot fetch $file from the gateway, and nothing was installed (401: the token has ended; 404: the gateway lacks that file)"
  chmod +x "$folder/hostgate"
  "$folder/hostgate" agent install --run-bootstrap --bootstrap-kubeconfig "$folder/bootstrap.kubeconfig" "$@" </dev/null
}

join "$@"
