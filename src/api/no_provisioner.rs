//! Why an agent applies no plan. Both the agent's log and `status` say so.

use super::host::Host;

/// Why a Host's agent will not apply the plan that it has yet to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoProvisioner {
    NotGiven,
    RunsBootstrap,
    /// An agent of 0.1.0 has recorded the plan as applied, and would not run a provisioner for it.
    OnlyNoted,
}

impl NoProvisioner {
    pub fn of(host: &Host) -> Option<Self> {
        let (report, agent) = (host.report()?, host.agent()?);
        if host.has_applied(host.plan()?) {
            None
        } else if agent.runs_bootstrap {
            Some(Self::RunsBootstrap)
        } else if agent.no_provisioner {
            Some(Self::NotGiven)
        } else {
            (agent.only_noted_plans && report.applied_plan.is_some()).then_some(Self::OnlyNoted)
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::NotGiven => "its agent has no provisioner; start it with --provisioner or --run-bootstrap",
            Self::RunsBootstrap => {
                "its agent has --run-bootstrap, and applies no plan; start it with --provisioner instead, or run \
                 `hostgate host clean`"
            }
            Self::OnlyNoted => {
                "its agent had no provisioner; upgrade the agent, and start it with --provisioner or --run-bootstrap"
            }
        }
    }
}
