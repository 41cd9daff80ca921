//! Says in plain words what a refused command needs.

use crate::{
    api::names::CA_SECRET,
    k8s::error::{explain, lacks_a_right, status},
};

pub fn explain_to_a_person(error: &anyhow::Error) -> String {
    let Some(refusal) = status(error.as_ref()).filter(|_| lacks_a_right(error)) else {
        return explain(error);
    };
    let resource = refusal.details.as_ref().map_or("", |details| details.kind.as_str());
    let need = match resource {
        "certificatesigningrequests" => {
            "requests to join belong to the whole cluster, so this needs an administrator"
        }
        "secrets" if refusal.message.contains(CA_SECRET) => "this needs an administrator",
        "mutatingwebhookconfigurations" | "validatingwebhookconfigurations" => "this needs an administrator",
        "secrets" => "tokens are Secrets in kube-system, so this needs an administrator",
        _ if refusal.message.contains("at the cluster scope") => {
            "this needs rights in every namespace; name one with -n, or ask an administrator"
        }
        "clusters" if refusal.message.contains("cannot patch") => "this needs the right to change Clusters",
        "hosts" | "jointokens" | "clusters" | "machines" | "hostgatemachines" => {
            "this needs the role hostgate-operator in that namespace"
        }
        _ => return explain(error),
    };
    format!("{need} ({})", explain(error))
}
