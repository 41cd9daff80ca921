//! Which Host a Machine gets, or why each does not fit.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::{
    api::{host::Host, machine::FOREIGN_KUBERNETES, subject::ObjectKey},
    crypto::seal,
    k8s::{
        index::Index,
        terms::{Needs, Pool, Term},
    },
    server::pool::state::ReadyRule,
};

/// How many Hosts a message names.
const NAMED_IN_MESSAGE: usize = 10;

/// With more Machines than this waiting in a Cluster, each arrival must not rewrite the messages of all.
pub const FEW_WAITING: usize = 3;

/// Whether a Host is worth a word to a Machine that waits among many.
pub fn is_idle(host: &Host) -> bool {
    host.spec.machine.is_none() && host.ready_condition().is_some()
}

/// The unbound Hosts that a Machine must consider: all that could fit, and as many others as a message can name.
pub fn in_the_pool(
    hosts: &Index<Host>,
    namespace: &str,
    selector: &LabelSelector,
    endpoint_host: Option<&str>,
) -> Vec<Arc<Host>> {
    let selected = Needs::of_machine(namespace, selector);
    let consenting = selected.clone().and(Term::in_pool(namespace, Pool::Consenting));
    let endpoint = endpoint_host.and_then(|name| hosts.get(&ObjectKey::new(namespace, name)));
    let mut candidates: Vec<Arc<Host>> = (hosts.meeting(&consenting))
        .chain(hosts.meeting(&selected).take(NAMED_IN_MESSAGE + 1))
        .chain(endpoint.filter(|host| host.cluster_name().is_none()))
        .collect();
    candidates.sort_by(|a, b| a.name().cmp(b.name()));
    candidates.dedup_by(|a, b| a.name() == b.name());
    candidates
}

/// Whether a change of this unbound Host, which meets a Machine's needs, can change what `in_the_pool` gives.
pub fn is_considered(host: &Host, hosts: &Index<Host>, needs: &Needs) -> bool {
    (host.seems_present() && host.runs_bootstrap())
        || hosts.meeting(needs).nth(NAMED_IN_MESSAGE).is_none_or(|last| host.name() <= last.name())
}

/// What a Machine asks of a Host.
pub struct Demand<'a> {
    /// The HostgateMachine's name.
    pub machine: &'a str,
    pub cluster: &'a str,
    pub selector: Option<Selector>,
    pub host_name: Option<&'a str>,
    pub is_control_plane: bool,
    /// The Host whose own address is the cluster's endpoint, if one is.
    pub endpoint_host: Option<&'a str>,
    pub has_a_tunnel: bool,
    pub has_a_lasting_address: bool,
    /// How many of the Cluster's Machines have no Host.
    pub waiting: usize,
    /// The Hosts that other Machines name, and wait for.
    pub named_by_others: Vec<&'a str>,
    /// The Hosts that other Machines have claimed, and those Machines.
    pub claimed_by_others: &'a BTreeMap<String, String>,
    /// The Hosts that hostgate may not write, and why.
    pub refused: &'a BTreeMap<String, String>,
}

impl Demand<'_> {
    /// Whether this Machine has begun to claim the Host, and nothing was sent to it yet.
    pub fn has_reserved(&self, host: &Host) -> bool {
        host.spec.machine.as_ref().is_some_and(|claim| claim.name == self.machine && claim.disk.is_none())
    }

    /// Why the Machine cannot have this Host, to follow the Host's name.
    fn objection(&self, host: &Host, rule: &ReadyRule) -> Option<String> {
        let is_endpoint = self.endpoint_host == Some(host.name());
        let is_selected = self.selector.as_ref().map(|selector| selector.matches(host.labels()));
        let has_plan = host.spec.plan.is_some() || host.may_run_a_plan();
        Some(match (host.cluster_name(), &host.spec.machine, rule.state(host).objection()) {
            (Some(other), ..) if other != self.cluster => format!("belongs to the Cluster {other}"),
            (None, ..) if is_selected.is_none() => "is unbound, and the Machine has no hostSelector".into(),
            _ if is_selected == Some(false) => "does not match the hostSelector".into(),
            (.., Some(objection)) => objection.into(),
            // Its condition is about to be written, which would void a claim that is under way.
            _ if !host.is_marked_ready() => "has not reported".into(),
            (_, Some(claim), _) if !self.has_reserved(host) || host.run().is_some() => {
                format!("has the Machine {}", claim.name)
            }
            // The Host was made anew. That Machine's deletion would remove the Node of this name.
            _ if let Some(other) = self.claimed_by_others.get(host.name()) => {
                format!("is still named by the Machine {other}; delete that")
            }
            _ if let Some(why) = self.refused.get(host.name()) => format!("cannot be written: {why}"),
            _ if has_plan => "has a plan".into(),
            _ if !host.runs_bootstrap() => "has an agent without --run-bootstrap".into(),
            _ if let Some(found) = host.findings().iter().find(|it| it.reason == FOREIGN_KUBERNETES) => {
                format!("has {found}")
            }
            _ if host.lacks_proof() => "has yet to renew with a proof of its TPM".into(),
            _ if host.agent().is_none_or(|agent| agent.disk.is_none()) => {
                "cannot write its state folder".into()
            }
            _ if self.has_a_tunnel && !host.is_linked() => {
                "has no link, which the tunnel needs; run `hostgate host handover --gateway`".into()
            }
            _ if (self.has_a_tunnel || self.has_a_lasting_address)
                && host.agent().is_none_or(|agent| !agent.runs_sites) =>
            {
                "has no systemd, or an agent that is too old for tunnel and nodeCIDR".into()
            }
            _ if is_endpoint && !self.is_control_plane => {
                "is the endpoint, and kept for the control plane".into()
            }
            _ if self.host_name.is_none() && self.named_by_others.contains(&host.name()) => {
                "is named by another Machine".into()
            }
            _ => return None,
        })
    }

    fn required_host(&self) -> Option<&str> {
        self.endpoint_host.filter(|_| self.is_control_plane).or(self.host_name)
    }

    /// Those of `hosts` that fit, the best first.
    pub fn fitting<'h>(
        &self,
        hosts: &'h [Arc<Host>],
        rule: &ReadyRule,
    ) -> impl Iterator<Item = &'h Arc<Host>> + use<'h> {
        let is_allowed = |host: &Host| {
            [self.required_host(), self.host_name].iter().flatten().all(|it| *it == host.name())
        };
        // Most Hosts of a large Cluster are taken, and need no objection put into words.
        let is_free = |host: &Host| host.spec.machine.is_none() || self.has_reserved(host);
        let mut fitting: Vec<&Arc<Host>> = hosts
            .iter()
            .filter(|host| is_free(host) && is_allowed(host) && self.objection(host, rule).is_none())
            .collect();
        fitting.sort_by_key(|host| {
            let has_failed = host.agent().is_some_and(|agent| agent.last_run_failed);
            (!self.has_reserved(host), has_failed, host.cluster_name().is_none(), host.name())
        });
        // Last, since it is the one costly check.
        fitting.into_iter().filter(|host| host.sealing_key().is_some_and(seal::is_key))
    }

    /// Why none of `hosts` fits.
    pub fn explain(&self, hosts: &[Arc<Host>], rule: &ReadyRule) -> String {
        let why = |host: &Host| {
            self.objection(host, rule).unwrap_or_else(|| "has sent no usable sealing key".into())
        };
        if let Some(name) = self.required_host() {
            let objection = match hosts.iter().find(|host| host.name() == name) {
                _ if self.host_name.is_some_and(|named| named != name) => {
                    "is not the Machine's hostName".into()
                }
                Some(host) => why(host),
                None => "does not exist".into(),
            };
            return if self.is_control_plane && self.endpoint_host.is_some() {
                format!(
                    "the cluster's endpoint is the address of {name}, so a control-plane Machine can go only there, \
                 and {name} {objection}; several need a controlPlaneEndpoint from the start"
                )
            } else {
                format!("{name} {objection}")
            };
        }
        let is_among_many = self.waiting > FEW_WAITING;
        let mut named = hosts.iter().filter(|host| !is_among_many || is_idle(host));
        let describe = |host: &Arc<Host>| format!("{} {}", host.name(), why(host));
        let mut reasons = Vec::from_iter(named.by_ref().take(NAMED_IN_MESSAGE).map(describe));
        reasons.extend(named.next().map(|_| "and others do not fit either".into()));
        match (&self.selector, reasons.is_empty()) {
            (_, true) if is_among_many => "no free Host that it could have has reported".into(),
            (None, true) => "no Host is bound to the Cluster, and the Machine has no hostSelector".into(),
            (Some(_), true) => {
                "no Host is bound to the Cluster, and no free one matches the hostSelector".into()
            }
            (_, false) => reasons.join("; "),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::fixtures::{consenting, merged};

    static NONE: BTreeMap<String, String> = BTreeMap::new();

    fn demand() -> Demand<'static> {
        Demand {
            machine: "m",
            cluster: "edge",
            selector: None,
            host_name: None,
            is_control_plane: false,
            endpoint_host: None,
            has_a_tunnel: false,
            has_a_lasting_address: false,
            waiting: 1,
            claimed_by_others: &NONE,
            refused: &NONE,
            named_by_others: Vec::new(),
        }
    }

    fn said(agent: Value) -> Value {
        json!({"status": {"report": {"agent": agent}}})
    }

    fn outcome(demand: &Demand<'_>, hosts: &[Value]) -> String {
        let hosts: Vec<_> =
            ["a", "b", "c", "d"].iter().zip(hosts).map(|(name, it)| consenting(name, it.clone())).collect();
        let rule = ReadyRule::for_tests();
        let fitting: Vec<&str> = demand.fitting(&hosts, &rule).map(|host| host.name()).collect();
        if fitting.is_empty() { demand.explain(&hosts, &rule) } else { fitting.join(" ") }
    }

    #[test]
    fn each_host_that_does_not_fit_says_why() {
        for (change, expected) in [
            (json!({}), "a"),
            (json!({"spec": {"machine": {"name": "m", "id": "1"}}}), "a"),
            (json!({"spec": {"machine": {"name": "m", "id": "1", "disk": "disk-1"}}}), "a has the Machine m"),
            (json!({"spec": {"machine": {"name": "other", "id": "1"}}}), "a has the Machine other"),
            (json!({"spec": {"clusterName": "other"}}), "a belongs to the Cluster other"),
            (json!({"spec": {"clusterName": null}}), "a is unbound, and the Machine has no hostSelector"),
            (json!({"spec": {"unschedulable": true}}), "a is unschedulable"),
            (json!({"spec": {"revoked": true}}), "a is revoked"),
            (json!({"spec": {"cleanup": {"id": "1"}}}), "a is dirty"),
            (said(json!({"run": {"id": "1", "phase": "Succeeded"}})), "a is dirty"),
            (json!({"status": {"report": {"appliedPlan": "1"}}}), "a has a plan"),
            (said(json!({"attemptedPlan": "1"})), "a has a plan"),
            (json!({"status": {"report": {"credentialID": "retired"}}}), "a has not reported"),
            (said(json!({"runsBootstrap": false})), "a has an agent without --run-bootstrap"),
            (
                json!({"status": {"report": {"agent": {"runsBootstrap": false}}}}),
                "a has an agent without --run-bootstrap",
            ),
            (json!({"spec": {"identity": null}}), "a has an agent without --run-bootstrap"),
            (
                said(json!({"findings": [{"reason": "ForeignKubernetes", "message": "k3s"}]})),
                "a has ForeignKubernetes: k3s",
            ),
            (said(json!({"findings": [{"reason": "OfALaterAgent", "message": ""}]})), "a"),
            (said(json!({"sealingKey": "AAAA"})), "a has sent no usable sealing key"),
        ] {
            assert_eq!(outcome(&demand(), std::slice::from_ref(&change)), expected, "{change}");
        }
    }

    #[test]
    fn a_site_needs_a_box_that_can_run_its_service_and_a_tunnel_a_link() {
        let (tunnel, address) =
            (Demand { has_a_tunnel: true, ..demand() }, Demand { has_a_lasting_address: true, ..demand() });
        assert_eq!(outcome(&tunnel, &[said(json!({"runsSites": true, "isLinked": true}))]), "a");
        assert!(outcome(&tunnel, &[said(json!({"runsSites": true}))]).starts_with("a has no link"));
        assert_eq!(outcome(&address, &[said(json!({"runsSites": true}))]), "a");
        assert!(outcome(&address, &[json!({})]).contains("too old"));
    }

    #[test]
    fn bound_hosts_go_first_and_one_that_has_failed_last() {
        let free = json!({"spec": {"clusterName": null}});
        let all = Demand { selector: Some(Selector::default()), ..demand() };
        let hosts = [said(json!({"lastRunFailed": true})), free.clone(), json!({})];
        assert_eq!(outcome(&all, &hosts), "c b a");
        let racked = Demand { selector: Some([("rack", "1")].into_iter().collect()), ..demand() };
        let hosts = [json!({}), merged(free, json!({"metadata": {"labels": {"rack": "1"}}}))];
        assert_eq!(outcome(&racked, &hosts), "b");
    }

    #[test]
    fn a_machine_considers_every_selected_host_that_could_fit_and_few_others() {
        let pooled = |n: usize| {
            let free =
                json!({"metadata": {"labels": {"rack": (n % 2).to_string()}}, "spec": {"clusterName": null}});
            Host::clone(&consenting(&format!("{n:02}"), merged(said(json!({"runsBootstrap": n > 95})), free)))
        };
        let unbound = |mut host: Host| {
            host.spec.cluster_name = None;
            host
        };
        let hosts = (0..100).map(pooled).map(unbound).collect();
        let names = |selector: Value, endpoint| {
            let candidates =
                in_the_pool(&hosts, "default", &serde_json::from_value(selector).unwrap(), endpoint);
            Vec::from_iter(candidates.iter().map(|host| host.name())).join(" ")
        };
        assert_eq!(
            names(json!({"matchLabels": {"rack": "1"}}), None),
            "01 03 05 07 09 11 13 15 17 19 21 97 99"
        );
        let needs = Needs::of_machine(
            "default",
            &serde_json::from_value(json!({"matchLabels": {"rack": "1"}})).unwrap(),
        );
        assert_eq!([21, 23, 97].map(|n| is_considered(&pooled(n), &hosts, &needs)), [true, false, true]);
        let elsewhere =
            json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["2", "3"]}]});
        assert_eq!(names(elsewhere, Some("50")), "50");
        let not_one = json!({"matchExpressions": [{"key": "rack", "operator": "NotIn", "values": ["1"]}]});
        assert!(names(not_one, None).ends_with("96 97 98 99"));
    }

    #[test]
    fn a_name_or_the_endpoint_decides_alone() {
        let hosts = [json!({}), json!({}), json!({"spec": {"machine": {"name": "first", "id": "1"}}})];
        let pinned =
            |host, is_control_plane| Demand { endpoint_host: Some(host), is_control_plane, ..demand() };
        assert_eq!(outcome(&Demand { host_name: Some("b"), ..demand() }, &hosts), "b");
        assert_eq!(outcome(&Demand { host_name: Some("z"), ..demand() }, &hosts), "z does not exist");
        assert_eq!(
            outcome(&Demand { claimed_by_others: &NONE, named_by_others: vec!["a"], ..demand() }, &hosts),
            "b"
        );
        assert_eq!(outcome(&pinned("b", true), &hosts), "b");
        assert_eq!(outcome(&pinned("b", false), &hosts), "a");
        assert!(
            outcome(&pinned("c", true), &hosts).contains("can go only there, and c has the Machine first")
        );
    }
}
