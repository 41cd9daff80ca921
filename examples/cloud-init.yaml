#cloud-config
# Joins a machine at its first boot. Replace the three REPLACE_WITH_ values.
# User data stays readable on the machine, so give each machine a one-use token.
write_files:
  - path: /etc/hostgate/bootstrap.kubeconfig
    permissions: "0600"
    # The output of `hostgate token create --cluster NAME`, indented like the placeholder.
    content: |
      REPLACE_WITH_BOOTSTRAP_KUBECONFIG
  - path: /etc/hostgate/agent.env
    content: |
      HOSTGATE_FLAGS=""
runcmd:
  # A release has hostgate-linux-ARCH, and its checksum in SHA256SUMS. Serve it where the machine can reach it.
  - |
    set -eu
    url='REPLACE_WITH_BINARY_URL'
    sha256='REPLACE_WITH_BINARY_SHA256'
    download=$(mktemp)
    # This runs only once, and the link may come up late.
    until curl --fail --silent --show-error --location --output "$download" "$url"; do sleep 30; done
    echo "$sha256  $download" | sha256sum --check
    install -m 0755 "$download" /usr/local/bin/hostgate
    rm "$download"
    /usr/local/bin/hostgate agent install --wait=0s
