//! Labels, annotations and well-known names. Users store these, so none may change.

/// The name of the webhook configurations and of the Lease.
pub const HOSTGATE: &str = "hostgate";
pub const SYSTEM_NAMESPACE: &str = "hostgate-system";
pub const PREFIX: &str = "hostgate.dev/";

pub const TOKEN_GROUP: &str = "system:bootstrappers:hostgate";
pub const HOST_GROUP: &str = "hostgate:hosts";
pub const BYOH_TOKEN_GROUP: &str = "system:bootstrappers:byoh";
pub const BYOH_HOST_GROUP: &str = "byoh:hosts";
pub const SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// hostgate's own signer, for the hosts of the gateway. The API server trusts none of its certificates.
pub const GATEWAY_SIGNER: &str = "hostgate.dev/host";
/// The name of the gateway's Service and ConfigMap, and the field manager of the reports that it writes.
pub const GATEWAY: &str = "hostgate-gateway";
pub const CA_SECRET: &str = "hostgate-ca";
/// The key in a user's `extra` under which the API server names the certificate that was presented.
pub const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// The field manager of the write that releases a Cluster. It tells that release from a person's.
pub const GATE_MANAGER: &str = "hostgate-gate";

pub mod label {
    pub const GATE: &str = "hostgate.dev/gate";
    pub const WAITING: &str = "waiting";
    pub const RELEASED: &str = "released";
    pub const IGNORE: &str = "hostgate.dev/ignore";
    /// On the Lease of each replica of the gateway.
    pub const GATEWAY: &str = "hostgate.dev/gateway";
    /// On the Service that makes a Cluster's tunnel name resolve.
    pub const TUNNEL: &str = "hostgate.dev/tunnel";
    /// On a Namespace, for an installation with `--opt-in`.
    pub const ENABLED: &str = "hostgate.dev/enabled";
    /// `clusterctl move` takes along whatever has this label. hostgate adds and removes only its own value.
    pub const MOVE: &str = "clusterctl.cluster.x-k8s.io/move";
    pub const HANDED_OVER: &str = "handed-over";
}

pub mod annotation {
    pub const MIN_HOSTS: &str = "hostgate.dev/min-hosts";
    pub const HOST_SELECTOR: &str = "hostgate.dev/host-selector";
    pub const HOST_SOURCE: &str = "hostgate.dev/host-source";
    pub const INITIAL_HOST: &str = "hostgate.dev/initial-host";
    /// The UID in the Cluster's plans, which a restore keeps. hostgate writes it once the initial Host has its turn.
    pub const PLAN_UID: &str = "hostgate.dev/plan-uid";
    pub const VERSION: &str = "hostgate.dev/version";
    pub const WAIT_TIMEOUT: &str = "hostgate.dev/wait-timeout";
    pub const ON_CLUSTERS: [&str; 7] =
        [MIN_HOSTS, HOST_SELECTOR, HOST_SOURCE, INITIAL_HOST, PLAN_UID, VERSION, WAIT_TIMEOUT];

    /// On a Cluster: members have joined the cluster of this initial Host. It outlives their Hosts.
    /// The prefix is another, since admission checks each `hostgate.dev/` key of a Cluster as a setting.
    pub const MEMBERS_JOINED: &str = "plans.hostgate.dev/members-joined";
    /// On a Cluster whose secret has been delivered: a digest of it, so that no other takes its place.
    pub const SECRET_DIGEST: &str = "plans.hostgate.dev/secret-digest";

    /// On a HostgateCluster, beside the field `endpointHostName`.
    pub const ENDPOINT_HOST: &str = "hostgate.dev/endpoint-host";
    /// On a restored HostgateMachine: a person says that no box has run it. hostgate then removes this.
    pub const CLAIM_ANYWAY: &str = "hostgate.dev/claim-anyway";
    /// On a HostgateMachine whose upgrade was rolled back: a person wants another try. hostgate then removes this.
    pub const RETRY_UPGRADE: &str = "hostgate.dev/retry-upgrade";
    /// On a HostgateMachine: `clusterctl move` waits while it is there. The value says why.
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    /// On what `clusterctl move` deletes after copying it.
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

    /// On a request, in base64: the TPM's endorsement key, the key's public area, and the secret of a challenge.
    pub const TPM_ENDORSEMENT_KEY: &str = "hostgate.dev/tpm-endorsement-key";
    pub const TPM_PUBLIC_AREA: &str = "hostgate.dev/tpm-public-area";
    pub const TPM_SECRET: &str = "hostgate.dev/tpm-secret";
    /// On a request with that secret: the name of the one that was challenged.
    pub const TPM_CHALLENGE: &str = "hostgate.dev/tpm-challenge";
    /// On a request that waits: whether hostgate has seen a Host of its name since it was filed.
    pub const HOST_SEEN: &str = "hostgate.dev/host-seen";
    /// On a request by a box that has used this token before. It must not undo that box's removal.
    pub const REJOIN: &str = "hostgate.dev/rejoin";

    /// On a Host: who last did each thing to it, and when.
    pub const CHANGED_BY: &str = "hostgate.dev/changed-by";
    /// On a Host: the revision that hostgate moved it on from, so that a late write of a key fails.
    pub const FENCED_REVISION: &str = "hostgate.dev/fenced-revision";
    /// On a Host, beside the fields `selectedBy`, `unboundFrom`, `unverifiedVersion` and `resetAt`.
    pub const CLAIMED_BY: &str = "hostgate.dev/claimed-by";
    pub const UNBOUND_FROM: &str = "hostgate.dev/unbound-from";
    pub const UNVERIFIED_VERSION: &str = "hostgate.dev/unverified-version";
    pub const RESET_AT: &str = "hostgate.dev/reset-at";
    pub const ON_HOSTS: [&str; 6] =
        [CHANGED_BY, CLAIMED_BY, FENCED_REVISION, RESET_AT, UNBOUND_FROM, UNVERIFIED_VERSION];

    /// On the Lease of a replica of the gateway, which has no field for it: the Hosts that it has lately heard.
    pub const LINKED_HOSTS: &str = "hostgate.dev/linked-hosts";
    /// Beside it: where the other replicas reach this one's tunnel.
    pub const TUNNEL_ADDRESS: &str = "hostgate.dev/tunnel-address";

    /// Cluster API's pause, and its mark on infrastructure that something else looks after.
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";

    /// On a Machine: its health check passes it by, or replaces it at once. hostgate's own have the value `hostgate`.
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const REMEDIATE: &str = "cluster.x-k8s.io/remediate-machine";
    /// On a Machine: a scale-down takes it first.
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    /// On a Machine: Cluster API has given it a new spec, and calls `UpdateMachine` until that is true.
    pub const UPDATE_IN_PROGRESS: &str = "in-place-updates.internal.cluster.x-k8s.io/update-in-progress";
    /// On a Machine, in place of the end that Cluster API has noted once.
    pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";

    /// On a Node of a site: hostgate has cordoned it, and so may uncordon it.
    pub const CORDONED: &str = "hostgate.dev/cordoned";
    /// On a worker's Node: its kubelet's certificate, which a control-plane box issues again if it ends.
    pub const KUBELET_CERTIFICATE: &str = "hostgate.dev/kubelet-certificate";

    /// On a HostgateMachine: the name of its template.
    pub const CLONED_FROM: &str = "cluster.x-k8s.io/cloned-from-name";

    /// The controllers see no others.
    pub fn is_read_by_hostgate(key: &str) -> bool {
        key.starts_with(super::PREFIX)
            || [MEMBERS_JOINED, SECRET_DIGEST, PAUSED, MANAGED_BY, BLOCK_MOVE, DELETE_FOR_MOVE].contains(&key)
            || [SKIP_REMEDIATION, REMEDIATE, CLONED_FROM].contains(&key)
            || [DELETE_MACHINE, UPDATE_IN_PROGRESS, CERTIFICATES_EXPIRY].contains(&key)
    }
}
