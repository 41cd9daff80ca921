//! Whether `DirectAccess=false` holds: no right of the direct way is left, and the account's policies are there.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::{Api, Client};

use super::{
    findings::Findings,
    rights::{Question, Right},
};
use crate::api::names::{HOST_GROUP, SIGNER, TOKEN_GROUP};

const CERTIFICATES: &str = "certificates.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";
const OF_CALLERS: [Right; 3] = [
    ("create", CERTIFICATES, "certificatesigningrequests", "create CSRs"),
    ("update", "hostgate.dev", "hosts/status", "report"),
    ("patch", "hostgate.dev", "hosts/status", "patch reports"),
];
const OF_THE_ACCOUNT: [Right; 7] = [
    ("get", "", "secrets", "read Secrets in kube-system"),
    ("patch", "", "secrets", "change Secrets in kube-system"),
    ("create", "", "secrets", "create Secrets in kube-system"),
    ("create", "", "pods", "create Pods in kube-system"),
    ("impersonate", "", "users", "impersonate users"),
    ("impersonate", "", "groups", "impersonate groups"),
    ("create", RBAC, "clusterrolebindings", "bind roles in the whole cluster"),
];
const APPROVE: Right = ("approve", CERTIFICATES, "signers", "approve client certificates");
const BIND: Right = ("create", RBAC, "rolebindings", "");
const POLICIES: [&str; 4] = [
    "hostgate-only-ca-bundle",
    "hostgate-only-own-secrets",
    "hostgate-only-own-signer",
    "hostgate-only-tunnel-names",
];
const POLICIES_ON_BINDING: [&str; 2] = ["hostgate-only-secrets-binding", "hostgate-secrets-need-a-cluster"];

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
    let fix =
        "apply the manifests with DirectAccess=false again, and delete each binding that is still named here";
    findings.check(nothing_is_left(client).await, fix)?;
    findings.check(policies(client).await, "apply the manifests with DirectAccess=false again").map(drop)
}

async fn nothing_is_left(client: &Client) -> Result<&'static str> {
    let mut questions = Vec::new();
    for (who, group) in [("a token", TOKEN_GROUP), ("a host", HOST_GROUP)] {
        questions.extend(OF_CALLERS.map(|right| (who, Question::for_groups(&[group], right), right)));
    }
    questions.extend(OF_THE_ACCOUNT.map(|right| ("hostgate", Question::for_the_account(right), right)));
    questions.push(("hostgate", Question::for_the_account(APPROVE).named(SIGNER), APPROVE));
    let mut left = Vec::new();
    for (who, question, (.., allows)) in questions {
        left.extend(question.grant(client).await?.map(|grant| format!("{who} can {allows} ({grant})")));
    }
    ensure!(left.is_empty(), "DirectAccess is off, but {}", left.join("; "));
    Ok("DirectAccess is off, and hosts, tokens and hostgate have none of its rights")
}

async fn policies(client: &Client) -> Result<&'static str> {
    let binds = Question::for_the_account(BIND).grant(client).await?.is_some();
    for name in POLICIES.iter().chain(POLICIES_ON_BINDING.iter().filter(|_| binds)) {
        let policy = Api::<ValidatingAdmissionPolicy>::all(client.clone()).get_opt(name).await?;
        let binding = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()).get_opt(name).await?;
        policy.and(binding).with_context(|| {
            format!("the ValidatingAdmissionPolicy {name} or its binding is missing, so hostgate's rights are too wide")
        })?;
    }
    Ok("admission policies confine hostgate's account")
}
