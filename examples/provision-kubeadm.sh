#!/usr/bin/env bash
# A provisioner for `hostgate agent --provisioner`: it installs Kubernetes 1.32 or later with kubeadm, joins the box to
# its cluster, and upgrades it in place. Each box becomes a control-plane Node that runs workloads too.
#
#   provision-kubeadm.sh              Applies the plan on stdin.
#   provision-kubeadm.sh leave        Takes this box out of its cluster, and resets it. For the agent's --cleanup.
#   provision-kubeadm.sh remove NAME  Takes a box that is gone for good out of this box's cluster.
#
# It needs systemd, iproute2, curl and jq on the box, and hostgate with Provider=true for the Cluster's secret.
# These variables are read from the agent's environment:
#
#   KUBERNETES_RELEASE_URL  Where to download kubeadm, kubectl and the kubelet: Kubernetes' releases, or a mirror.
#   KUBEADM_IGNORE_CHECKS   Preflight checks whose errors kubeadm is to ignore, separated by commas.
#   KUBEADM_SKIP_PHASES     Phases of `kubeadm init` to leave out, separated by commas.
set -euo pipefail

# `kubeadm reset` empties this folder, and so forgets the box's membership too.
readonly member_file=/var/lib/kubelet/hostgate-cluster
readonly begun_file=/etc/kubernetes/hostgate-begun
# kubeadm prints tokens, and stderr ends up in the Host.
readonly log=/var/log/provision-kubeadm.log
export KUBECONFIG=/etc/kubernetes/admin.conf PATH=$PATH:/usr/local/bin:/opt/bin

# The agent's proxy is for downloads alone. kubeadm would send the site's traffic there, and copy its password into Pods.
mapfile -t proxy < <(env | grep -iE '^(https?|all)_proxy=' || true)
unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy ALL_PROXY all_proxy

die() {
  echo "$1" >&2
  exit 1
}

run() {
  "$@" >>"$log" 2>&1 || die "$1 $2 failed; see $log on the host"
}

# For up to five minutes, since the API server restarts during an upgrade.
eventually() {
  local deadline=$((SECONDS + 300))
  until "$@" >>"$log" 2>&1; do
    ((SECONDS < deadline)) || die "$1 $2 keeps failing; see $log on the host"
    sleep 2
  done
}

# For `eventually`, which sends output to the log. A restarted API server refuses even the administrator for a moment.
query() {
  answer=$(kubectl "$@")
}

field() {
  printf '%s' "$input" | jq -r "($1) // empty"
}

# Every box works out the same token and key from the secret, so none has to be passed from box to box.
derive() {
  printf '%s %s' "$1" "$secret" | sha256sum | cut -c "1-$2"
}

# Its last line says why it has failed.
prepare() {
  local release=()
  [[ -z ${KUBERNETES_RELEASE_URL:-} ]] || release=(--release-url "$KUBERNETES_RELEASE_URL")
  (
    # Not by env, on whose command line every user could read the password.
    for variable in "${proxy[@]}"; do export "${variable?}"; done
    hostgate node prepare --kubernetes-version "$version" "${release[@]}" "$@"
  ) >>"$log" 2>&1 || die "$(tail -n 1 "$log")"
}

# jq quotes every value, and the secrets stay off its command line.
write_config() {
  printf '%s' "$input" | TOKEN="$(derive token-id 6).$(derive token 16)" KEY=$(derive certificate-key 64) jq -r \
    --arg version "$version" --arg endpoint "$endpoint" '
    def list(name): env[name] // "" | split(",");
    {name: .host, taints: [], ignorePreflightErrors: list("KUBEADM_IGNORE_CHECKS")} as $node
    | if .role == "initial" then [{
        kind: "InitConfiguration", nodeRegistration: $node, certificateKey: env.KEY,
        skipPhases: (list("KUBEADM_SKIP_PHASES") + ["bootstrap-token", "show-join-command"]),
        bootstrapTokens: [{token: env.TOKEN, ttl: "0s"}]
      }, {
        kind: "ClusterConfiguration", clusterName, kubernetesVersion: $version, controlPlaneEndpoint: $endpoint,
        networking: {podSubnet: (.podCIDRs | join(",")), serviceSubnet: (.serviceCIDRs | join(","))}
      }] else [{
        kind: "JoinConfiguration", nodeRegistration: $node, controlPlane: {certificateKey: env.KEY},
        # The token signs the CA that the server presents, and only members have the token.
        discovery: {bootstrapToken: {apiServerEndpoint: $endpoint, token: env.TOKEN, unsafeSkipCAVerification: true}}
      }] end
    | .[] | "---", ({apiVersion: "kubeadm.k8s.io/v1beta4"} + . | tojson)' >"$config"
}

# etcd_call URL METHOD BODY, by etcd's JSON API, so that the box needs no etcdctl.
etcd_call() {
  local pki=/etc/kubernetes/pki/etcd
  curl --fail --silent --show-error --noproxy '*' --connect-timeout 3 --max-time 15 --cacert "$pki/ca.crt" \
    --cert "$pki/healthcheck-client.crt" --key "$pki/healthcheck-client.key" --data "$3" "$1/v3/cluster/member/$2"
}

# As the first member that answers has them.
etcd_members() {
  local url urls
  urls=$(kubectl get pods -n kube-system -l component=etcd --request-timeout 10s -o json |
    jq -r '.items[].metadata.annotations["kubeadm.kubernetes.io/etcd.advertise-client-urls"] // empty') || true
  for url in $urls https://127.0.0.1:2379; do
    etcd_call "$url" list '{}' && return
  done
  return 1
}

own_peer_urls() {
  ip -json address | jq -c '[.[].addr_info[] | select(.scope == "global")
    | if .family == "inet6" then "https://[\(.local)]:2380" else "https://\(.local):2380" end]'
}

# remove_members NAME PEER_URLS removes the etcd members with that name or one of those URLs, and their Nodes. A dead
# member counts against the quorum, and kubeadm joins no box beside one. The last member stays.
remove_members() {
  local members id name url
  members=$(etcd_members | jq --arg name "$1" --argjson urls "$2" \
    '.members | map(.goes = (.name == $name or .peerURLs - $urls != .peerURLs))') || return
  jq -e 'any(.goes | not)' <<<"$members" || return 0
  while read -r id name; do
    # First, since this box may be the one that serves the API. Without an API, the member must still go.
    [[ -z $name ]] || kubectl delete node "$name" --ignore-not-found --request-timeout 10s || true
    for url in $(jq -r '.[] | select(.goes | not) | .clientURLs[]?' <<<"$members"); do
      etcd_call "$url" remove "{\"ID\": \"$id\"}" && continue 2
    done
    return 1
  done < <(jq -r '.[] | select(.goes) | "\(.ID) \(.name // "")"' <<<"$members")
}

# `kubeadm reset` alone leaves the Node, and only warns when it cannot remove the etcd member.
leave() {
  local urls
  urls=$(own_peer_urls)
  if etcd_members >>"$log" 2>&1; then
    eventually remove_members "" "$urls"
  fi
  # A run that failed early has not even downloaded it.
  if command -v kubeadm >/dev/null; then
    run kubeadm reset --force
  fi
  rm -f "$begun_file"
}

# An earlier disk of this box, or an earlier run, may have left its member.
join_cluster() {
  local phase urls
  # The first waits five minutes for the initial box. The agent then runs this again.
  for phase in download-certs certs kubeconfig; do
    run kubeadm join phase control-plane-prepare "$phase" --config "$config"
  done
  # An adopted cluster may have its etcd elsewhere.
  if [[ -e /etc/kubernetes/pki/etcd/healthcheck-client.crt ]]; then
    urls=$(own_peer_urls)
    eventually remove_members "$host" "$urls"
  fi
  run kubeadm join --config "$config"
}

become_member() {
  [[ $endpoint ]] || die "the plan has no endpoint; give the Cluster a controlPlaneEndpoint, or a HostgateCluster"
  if [[ -e $begun_file ]]; then
    # What an earlier run left half made. Nobody can have joined an initial box, since it had no token yet.
    leave
  elif [[ -e /etc/kubernetes/kubelet.conf ]]; then
    die "this box is a Node already, and not by this program; run kubeadm reset to give that up"
  fi
  prepare
  mkdir -p "$(dirname "$begun_file")"
  touch "$begun_file"
  if [[ $role == initial ]]; then
    run kubeadm init --config "$config"
  else
    join_cluster
  fi
  record_membership
}

record_membership() {
  echo "$cluster_uid $version" >"$member_file.new"
  sync "$member_file.new"
  mv "$member_file.new" "$member_file"
  rm -f "$begun_file"
  sync "$(dirname "$member_file")" "$(dirname "$begun_file")"
}

# kubeadm would delete the token after a day, and the uploaded certificates after two hours. A box may come years later.
admit_members() {
  eventually kubeadm init phase upload-certs --upload-certs --config "$config"
  eventually kubectl patch secret kubeadm-certs -n kube-system --type merge -p '{"metadata": {"ownerReferences": null}}'
  eventually kubeadm init phase bootstrap-token --config "$config"
}

upgrade() {
  prepare --only kubeadm,kubectl
  local checks=(--ignore-preflight-errors "${KUBEADM_IGNORE_CHECKS:-}") answer
  eventually query get configmap kubeadm-config -n kube-system -o 'jsonpath={.data.ClusterConfiguration}'
  if grep -qxF "kubernetesVersion: $version" <<<"$answer"; then
    run kubeadm upgrade node "${checks[@]}"
  else
    run kubeadm upgrade apply "$version" --yes "${checks[@]}"
  fi
  eventually query get nodes -o name
  (($(wc -l <<<"$answer") == 1)) || eventually kubectl drain "$host" --ignore-daemonsets --delete-emptydir-data --timeout 4m
  prepare --only kubelet
  run systemctl restart kubelet
  eventually kubectl wait "node/$host" --for "jsonpath={.status.nodeInfo.kubeletVersion}=$version" --timeout 10s
  eventually kubectl uncordon "$host"
  record_membership
}

[[ -e $log ]] || install -m 0600 /dev/null "$log"
case "$#:${1:-}" in
  0:) ;;
  1:leave)
    leave
    exit
    ;;
  2:remove)
    etcd_members 2>>"$log" | jq -e --arg name "$2" 'any(.members[]; .name == $name)' >/dev/null ||
      die "found no etcd member $2; run this on a box of its cluster, and see $log"
    eventually remove_members "$2" '[]'
    exit
    ;;
  *) die "usage: $0 [leave | remove NAME]" ;;
esac

input=$(cat)
host=$(field .host)
role=$(field .role)
cluster_uid=$(field .clusterUID)
version=$(field '.version | values | "v" + ltrimstr("v")')
secret=$(field .secret)
endpoint=$(field '(.controlPlaneEndpoint // {host: (.initialAddress // empty), port: 6443})
  | "\(if .host | contains(":") then "[\(.host)]" else .host end):\(.port)"')
[[ $version ]] || die "the plan has no version; annotate the Cluster with hostgate.dev/version"
[[ $secret ]] || die "the plan has no secret; hostgate needs Provider=true, and the agent a --bootstrap-kubeconfig"

config=$(mktemp --tmpdir=/run)
trap 'rm -f "$config"' EXIT
write_config

# A Node that the agent has adopted.
if [[ ! -e $member_file && -e /etc/kubernetes/kubelet.conf && $(field .previous.clusterUID) == "$cluster_uid" ]]; then
  version=$(kubelet --version | cut -d ' ' -f 2) record_membership
fi

if [[ ! -e $member_file ]]; then
  become_member
else
  read -r joined_uid joined_version <"$member_file"
  [[ $joined_uid == "$cluster_uid" ]] || die "this box runs another cluster; run $0 leave to give that up"
  [[ $joined_version == "$version" ]] || upgrade
fi
[[ $role != initial || -z $endpoint ]] || admit_members
