#!/bin/sh
# Installs hostgate's agent on this box, and has it join. Run it as root; its arguments go to the agent.
# It holds a token, so keep it as you would a password.
set -eu

fail() {
  echo "error: $1" >&2
  exit 1
}

has() { command -v "$1" >/dev/null; }

# BusyBox's wget checks no certificate, and would show the token in the process list.
has_gnu_wget() { wget --version 2>/dev/null | grep -q '^GNU Wget 1'; }

install_curl() {
  echo 'installing curl' >&2
  if has apt-get; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update && apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends curl
  elif has dnf; then
    dnf --quiet --assumeyes install curl
  fi </dev/null >/dev/null || :
  has curl || fail 'this box has neither curl nor GNU wget, and cannot install curl'
}

# Adds to what has arrived. The token is in a file, so that no process list shows it.
fetch() {
  if has curl; then
    curl --disable --config "$folder/curlrc" --fail --silent --show-error --connect-timeout 20 --speed-time 60 \
      --cacert "$folder/ca.crt" --capath "$folder/no-other-ca" --continue-at - --output "$folder/hostgate.gz" "$1"
  else
    SSL_CERT_FILE=$folder/ca.crt SSL_CERT_DIR=$folder/no-other-ca https_proxy=${https_proxy:-${HTTPS_PROXY:-}} \
      wget --config="$folder/wgetrc" --tries=1 --timeout=60 --max-redirect=0 --progress=dot:giga \
      --ca-certificate="$folder/ca.crt" --ca-directory="$folder/no-other-ca" --continue -O "$folder/hostgate.gz" "$1"
  fi </dev/null 2>"$folder/said"
}

# It goes on for as long as more arrives.
download() {
  size=0 tries=0
  : >"$folder/hostgate.gz"
  until fetch "$1"; do
    before=$size size=$(wc -c <"$folder/hostgate.gz") tries=$((tries + 1))
    [ "$size" -le "$before" ] || tries=0
    if [ $tries -ge 5 ]; then
      tail -n 8 "$folder/said" >&2
      fail "cannot fetch $1, and nothing was installed (401: the token has ended; 404: the gateway lacks that file)"
    fi
    sleep $tries
  done
  gzip -d "$folder/hostgate.gz" || fail 'the download is damaged, or the disk is full, and nothing was installed'
}

# A function, so that a script which is cut short runs nothing.
join() {
  [ "$(id -u)" = 0 ] || fail 'this changes the machine; run it as root'
  case $(uname -m) in
    x86_64) file=hostgate-linux-amd64 ;;
    aarch64) file=hostgate-linux-arm64 ;;
    *) fail "there is no agent for the architecture $(uname -m), and nothing was installed" ;;
  esac
  has curl || has_gnu_wget || install_curl

  # What a power cut has left of an earlier run holds its token.
  rm -rf /var/lib/hostgate-join.??????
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
  cat >"$folder/curlrc" <<'END'
header = "Authorization: Bearer @TOKEN@"
END
  tr -d '"' <"$folder/curlrc" >"$folder/wgetrc"
  download "@URL@$file.gz"
  chmod +x "$folder/hostgate"
  "$folder/hostgate" agent install --run-bootstrap --bootstrap-kubeconfig "$folder/bootstrap.kubeconfig" "$@" </dev/null
}

join "$@"
