#!/bin/sh
# A network plugin for Nodes on one link: a bridge on each, and a route to each other Node's Pods.
# Usage: network-plugin.sh POD_RANGE NODE
set -eu
pods=$1
node=$2

for program in bridge host-local; do
  cp "/usr/lib/cni/$program" "/opt/cni/bin/.$program"
  mv "/opt/cni/bin/.$program" "/opt/cni/bin/$program"
done

masquerade() { iptables -w -t nat "$1" POSTROUTING -s "$pods" ! -d "$pods" -j MASQUERADE; }
masquerade -C 2>/dev/null || masquerade -A

configure() {
  cat >/etc/cni/net.d/.pods <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$1"}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}
END
  mv /etc/cni/net.d/.pods /etc/cni/net.d/10-pods.conflist
}

fields='{.type} {.object.metadata.name} {.object.spec.podCIDR} {.object.status.addresses[?(@.type=="InternalIP")].address}'
while :; do
  kubectl get nodes --watch --output-watch-events -o "jsonpath=$fields{\"\\n\"}" |
    while read -r event name range address _; do
      if [ -z "$address" ]; then
        continue
      elif [ "$name" = "$node" ]; then
        grep -qsF "\"$range\"" /etc/cni/net.d/10-pods.conflist || configure "$range"
      elif [ "$event" = DELETED ]; then
        ip route del "$range" || true
      else
        ip route replace "$range" via "$address" || true
      fi
    done
  sleep 1
done
