//! Why hostgate's Pods are not ready. These are warnings: one ready replica is enough, and the webhooks are tried later.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, PodStatus},
};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::findings::Findings;
use crate::k8s::error::explain;

pub async fn check(client: &Client, findings: &mut Findings<'_>) -> Result<()> {
    let ours = ListParams::default().labels("app.kubernetes.io/name=hostgate");
    let (pods, deployments) = (Api::<Pod>::all(client.clone()), Api::<Deployment>::all(client.clone()));
    let (pods, deployments) = match tokio::try_join!(pods.list(&ours), deployments.list(&ours)) {
        Ok(lists) => lists,
        Err(error) => {
            let problem = format!("cannot look at hostgate's Pods: {}", explain(&error.into()));
            return findings.warn(&problem, "run `hostgate doctor` as an administrator");
        }
    };
    for deployment in deployments {
        let (namespace, name) = (deployment.namespace().unwrap_or_default(), deployment.name_any());
        let conditions = deployment.status.and_then(|status| status.conditions).unwrap_or_default();
        if let Some(failure) =
            conditions.into_iter().find(|each| each.type_ == "ReplicaFailure" && each.status == "True")
        {
            let problem = format!(
                "the Deployment {namespace}/{name} cannot make its Pods: {}",
                failure.message.unwrap_or_default()
            );
            findings.warn(&problem, &format!("see `kubectl describe replicasets -n {namespace}`"))?;
        }
    }
    for pod in pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        if let Some(cause) = why_not_ready(&pod.status.unwrap_or_default()) {
            findings.warn(
                &format!("the Pod {namespace}/{name} is not ready: {cause}"),
                &format!("see `kubectl describe pod -n {namespace} {name}`, and its log"),
            )?;
        }
    }
    Ok(())
}

fn why_not_ready(status: &PodStatus) -> Option<String> {
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    if condition("Ready").is_some_and(|ready| ready.status == "True") {
        return None;
    }
    let words = |reason: &Option<String>, message: &Option<String>| {
        let parts: Vec<&str> = reason.iter().chain(message).map(String::as_str).collect();
        (!parts.is_empty()).then(|| parts.join(": "))
    };
    let unscheduled = condition("PodScheduled").filter(|scheduled| scheduled.status != "True");
    let containers = || status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let stopped = containers().filter(|container| !container.ready).find_map(|container| {
        let state = container.state.as_ref()?;
        let waiting = state.waiting.as_ref().and_then(|waiting| words(&waiting.reason, &waiting.message));
        let last = container.last_state.as_ref().and_then(|last| last.terminated.as_ref());
        let ended = state.terminated.as_ref().or(last).map(|end| {
            format!(
                "it last ended with exit code {} ({})",
                end.exit_code,
                end.reason.as_deref().unwrap_or("no reason")
            )
        });
        words(&waiting, &ended)
    });
    let otherwise = match status.phase.as_deref() {
        Some("Running") => "it runs, but /readyz fails or its node is silent",
        _ => "it has not been started",
    };
    let cause = words(&status.reason, &status.message)
        .or_else(|| unscheduled.and_then(|condition| words(&condition.reason, &condition.message)))
        .or(stopped);
    Some(cause.unwrap_or_else(|| otherwise.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_cause_is_the_earliest_step_that_failed() {
        let container = |state: Value, last: Value| json!({"phase": "Running", "containerStatuses": [{"name": "hostgate", "ready": false, "state": state, "lastState": last}]});
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        for (status, cause) in [
            (json!({"conditions": [{"type": "Ready", "status": "True"}]}), None),
            (json!({"phase": "Pending"}), Some("it has not been started")),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "low disk"}),
                Some("Evicted: low disk"),
            ),
            (
                container(json!({"waiting": {"reason": "ErrImagePull", "message": "denied"}}), json!({})),
                Some("ErrImagePull: denied"),
            ),
            (
                container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), killed),
                Some("CrashLoopBackOff: it last ended with exit code 137 (OOMKilled)"),
            ),
            (
                container(json!({"running": {}}), json!({})),
                Some("it runs, but /readyz fails or its node is silent"),
            ),
        ] {
            assert_eq!(why_not_ready(&serde_json::from_value(status).unwrap()).as_deref(), cause);
        }
    }
}
