//! Agents before 0.2.0 report by patch, and a host that may patch can read every Host in the API server's errors.

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, PolicyRule};
use kube::{Api, Client, ResourceExt, api::ListParams};
use semver::Version;

use super::{
    findings::{Findings, listed},
    rights,
};
use crate::{
    api::{host::Host, names::HOST_GROUP, subject::ObjectKey},
    store::hosts,
};

const FIRST_TO_UPDATE: Version = Version::new(0, 2, 0);
const PATCH_REPORTS: rights::Right = ("patch", "hostgate.dev", "hosts/status", "");

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
    let (mut old, mut unheard) = (Vec::new(), Vec::new());
    let note = |host: Host| {
        let name = || ObjectKey::of(&host).to_string();
        old.extend(has_an_old_agent(&host).then(name));
        unheard.extend(
            (host.spec.identity.is_some() && !host.is_revoked() && host.report().is_none()).then(name),
        );
    };
    hosts::for_each(client, None, ListParams::default(), None, note).await?;
    let agents = format!("{} agent(s) are older than {FIRST_TO_UPDATE}: {}", old.len(), listed(&old));
    if !rights::is_allowed(client, &[HOST_GROUP], PATCH_REPORTS).await? {
        if !old.is_empty() {
            let fix = "apply the role hostgate-old-agents from CHANGELOG.md until you have replaced them";
            findings.check(Err::<&str, _>(anyhow!("{agents}; they cannot report")), fix)?;
        }
        if !unheard.is_empty() {
            let problem =
                format!("{} Host(s) have joined, and have not reported: {}", unheard.len(), listed(&unheard));
            findings.warn(
                &problem,
                &format!("if those boxes are on, see that their agents are {FIRST_TO_UPDATE} or later"),
            )?;
        }
        return findings.check(Ok("hosts cannot read each other"), "").map(drop);
    }
    let (role, removal) = match granting_binding(client).await? {
        Some(binding) if binding.role_ref.name != "hostgate-host" => {
            let (name, role) = (binding.name_any(), binding.role_ref.name);
            (
                format!("the role {role}"),
                format!("kubectl delete clusterrolebinding/{name} clusterrole/{role}"),
            )
        }
        Some(_) => ("the outdated role hostgate-host".into(), "apply today's `hostgate manifests`".into()),
        None => ("a right to patch hosts/status".into(), format!("take that right from {HOST_GROUP}")),
    };
    let leak = format!("{role} lets any host read any Host");
    if old.is_empty() {
        findings.check(Err::<&str, _>(anyhow!("{leak}, and no agent needs it")), &removal).map(drop)
    } else {
        findings.warn(
            &format!("{agents}; for their sake, {leak}"),
            &format!("replace those agents, then: {removal}"),
        )
    }
}

/// An agent without an identity reports with rights of its own.
fn has_an_old_agent(host: &Host) -> bool {
    let report = host.report().filter(|_| host.spec.identity.is_some() && !host.is_revoked());
    let version = report.and_then(|report| Version::parse(report.agent_version.as_ref()?).ok());
    version.is_some_and(|version| version < FIRST_TO_UPDATE)
}

async fn granting_binding(client: &Client) -> Result<Option<ClusterRoleBinding>> {
    let bindings = Api::<ClusterRoleBinding>::all(client.clone()).list(&ListParams::default()).await;
    for binding in bindings.context("cannot list ClusterRoleBindings")? {
        if binding.subjects.iter().flatten().any(|subject| subject.name == HOST_GROUP) {
            let role = Api::<ClusterRole>::all(client.clone()).get_opt(&binding.role_ref.name).await?;
            if role.and_then(|role| role.rules).iter().flatten().any(allows_a_patch) {
                return Ok(Some(binding));
            }
        }
    }
    Ok(None)
}

fn allows_a_patch(rule: &PolicyRule) -> bool {
    rule.verbs.iter().any(|verb| verb == PATCH_REPORTS.0)
        && rule.resources.iter().flatten().any(|resource| resource == PATCH_REPORTS.2)
}
