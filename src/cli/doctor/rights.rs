//! Whether other RBAC or another approver gives hostgate's tokens and hosts more than they should have.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    apps::v1::Deployment,
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
};

use super::{access::BYOH_FIX, findings::Findings};
use crate::api::names::{BYOH_HOST_GROUP, HOST_GROUP, TOKEN_GROUP};

/// A verb, an API group, a resource with its subresource, and what that allows.
pub type Right = (&'static str, &'static str, &'static str, &'static str);

const READ_SECRETS: Right = ("get", "", "secrets", "read Secrets");
const TOO_WIDE: [Right; 12] = [
    (
        "create",
        "certificates.k8s.io",
        "certificatesigningrequests/nodeclient",
        "be approved as a node (nodeclient)",
    ),
    ("update", "certificates.k8s.io", "certificatesigningrequests/approval", "approve CSRs"),
    READ_SECRETS,
    ("list", "", "secrets", "list Secrets"),
    ("create", "", "secrets", "create Secrets"),
    ("create", "", "pods", "create Pods"),
    ("create", "", "nodes", "create Nodes"),
    ("impersonate", "", "users", "impersonate users"),
    ("create", "rbac.authorization.k8s.io", "clusterrolebindings", "bind roles"),
    ("patch", "cluster.x-k8s.io", "clusters", "change Clusters"),
    ("create", "hostgate.dev", "hosts", "create Hosts"),
    ("patch", "hostgate.dev", "hosts", "change Hosts"),
];

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
    for (who, groups) in [("token", &[TOKEN_GROUP, "system:bootstrappers"][..]), ("host", &[HOST_GROUP])] {
        let fix = format!(
            "bind that role to a narrower group than {} or system:authenticated; see `kubectl get \
             clusterrolebindings -o wide`",
            groups.join(", ")
        );
        findings.check(is_confined(client, who, groups).await, &fix)?;
    }
    if is_allowed(client, &[BYOH_HOST_GROUP], READ_SECRETS).await? {
        findings.warn(
            "byoh:hosts can read every Secret, hostgate's tokens and TLS key among them",
            "bind BYOH's Secret reader only in the namespaces of its hosts",
        )?;
    }
    findings.check(byoh_approver_is_off(client).await, BYOH_FIX).map(drop)
}

async fn is_confined(client: &Client, who: &str, groups: &[&str]) -> Result<String> {
    let mut held = Vec::new();
    for right in TOO_WIDE {
        if is_allowed(client, groups, right).await? {
            held.push(right.3);
        }
    }
    ensure!(held.is_empty(), "a hostgate {who} can {}", held.join(", "));
    Ok(format!("a hostgate {who} has none of {} wider rights", TOO_WIDE.len()))
}

pub async fn is_allowed(client: &Client, groups: &[&str], right: Right) -> Result<bool> {
    Ok(Question::for_groups(groups, right).grant(client).await?.is_some())
}

/// Whether someone has a right. By default it is about kube-system, which finds cluster-wide grants and those on the
/// tokens' own namespace.
pub struct Question {
    user: &'static str,
    groups: Vec<String>,
    about: ResourceAttributes,
}

impl Question {
    pub fn for_groups(groups: &[&str], (verb, group, resource, _): Right) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        Self {
            // A rule of an authorizer that reads the user's name fails if there is none.
            user: "hostgate:doctor",
            groups: groups.iter().chain(&["system:authenticated"]).map(|group| (*group).into()).collect(),
            about: ResourceAttributes {
                namespace: Some("kube-system".into()),
                verb: Some(verb.into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                subresource: Some(subresource.into()),
                ..ResourceAttributes::default()
            },
        }
    }

    pub fn for_the_account(right: Right) -> Self {
        let groups = ["system:serviceaccounts", "system:serviceaccounts:hostgate-system"];
        Self { user: "system:serviceaccount:hostgate-system:hostgate", ..Self::for_groups(&groups, right) }
    }

    pub fn named(mut self, name: &str) -> Self {
        self.about.name = Some(name.into());
        self
    }

    pub fn within(mut self, namespace: &str) -> Self {
        self.about.namespace = Some(namespace.into());
        self
    }

    /// What gives the right, in the authorizer's words, if anything does.
    pub async fn grant(self, client: &Client) -> Result<Option<String>> {
        let spec = SubjectAccessReviewSpec {
            user: Some(self.user.into()),
            groups: Some(self.groups),
            resource_attributes: Some(self.about),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer = Api::all(client.clone()).create(&PostParams::default(), &review).await;
        let allowed = answer.context("cannot ask for rights")?.status.filter(|status| status.allowed);
        Ok(allowed.map(|status| status.reason.unwrap_or_default().replace("RBAC: allowed ", "")))
    }
}

/// The probe in `access` finds BYOH's approver only while it runs. This also finds one that is down.
async fn byoh_approver_is_off(client: &Client) -> Result<&'static str> {
    let deployments = Api::<Deployment>::all(client.clone())
        .list(&ListParams::default())
        .await
        .context("cannot list Deployments")?;
    for deployment in deployments {
        let pod = deployment.spec.as_ref().and_then(|spec| spec.template.spec.as_ref());
        let mut variables = pod
            .into_iter()
            .flat_map(|pod| &pod.containers)
            .flat_map(|container| container.env.iter().flatten());
        let setting = variables.find(|variable| variable.name == "MANUAL_CSR_APPROVAL");
        let is_byoh = setting.is_some() || deployment.name_any() == "byoh-controller-manager";
        ensure!(
            !is_byoh || setting.is_some_and(|setting| setting.value.as_deref() == Some("enable")),
            "the Deployment {} runs BYOH's own approver: any token can become an administrator",
            deployment.name_any()
        );
    }
    Ok("no Deployment runs BYOH's own approver")
}
