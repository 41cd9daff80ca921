//! The agent's settings.

use std::{path::PathBuf, time::Duration};

use kube::Client;

use super::{machine, plan::Provisioner, update};

pub(super) enum Access {
    Token { bootstrap_kubeconfig: Option<PathBuf> },
    Client { client: Client, cluster: Option<String> },
}

/// The agent's settings, and the ways to run it.
///
/// ```no_run
/// # async fn example() -> Result<(), hostgate::agent::Error> {
/// use hostgate::agent::Agent;
///
/// Agent::new("/var/lib/hostgate").bootstrap_kubeconfig("/etc/hostgate/bootstrap.kubeconfig").run().await
/// # }
/// ```
#[must_use]
pub struct Agent {
    pub(super) state_dir: PathBuf,
    pub(super) access: Access,
    pub(super) name: Option<String>,
    pub(super) is_named_by_serial: bool,
    pub(super) namespace: Option<String>,
    pub(super) interval: Duration,
    pub(super) cert_lifetime: Duration,
    pub(super) tpm: Option<PathBuf>,
    pub(super) provisioner: Option<Box<dyn Provisioner>>,
    pub(super) adopt: bool,
    pub(super) machine: machine::Settings,
    /// The `hostgate` that jobs are to call. A program that embeds the agent is not one.
    pub(crate) own_program: Option<PathBuf>,
    pub(crate) updates: Option<update::Settings>,
}

impl Agent {
    /// An agent that uses the identity in `state_dir`, with the defaults of `hostgate agent`.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            access: Access::Token { bootstrap_kubeconfig: None },
            name: None,
            is_named_by_serial: false,
            namespace: None,
            interval: Duration::from_secs(30),
            cert_lifetime: Duration::from_hours(365 * 24),
            tpm: None,
            provisioner: None,
            adopt: false,
            own_program: None,
            updates: None,
            machine: machine::Settings {
                run_bootstrap: false,
                kubeadm: "kubeadm".into(),
                cleanup: None,
                time_limit: Duration::from_mins(30),
                upkeep: machine::upkeep::Settings::default(),
            },
        }
    }

    /// The file from `hostgate token create`. It may be absent while no token is needed. A host that has joined
    /// follows a change of its server, CAs or proxy.
    pub fn bootstrap_kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { access: Access::Token { bootstrap_kubeconfig: Some(path.into()) }, ..self }
    }

    /// Registers and reports with this client instead of an identity of its own, bound to `cluster` if given.
    pub fn client(self, client: Client, cluster: Option<String>) -> Self {
        Self { access: Access::Client { client, cluster }, ..self }
    }

    /// The Host's name, instead of the hostname. It is lower-cased, and loses a trailing dot.
    ///
    /// Without it, the agent does not join while the hostname is a placeholder such as `localhost`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Whether the Host is named after the firmware's serial number, instead of the hostname.
    pub fn name_from_serial(self, is_named_by_serial: bool) -> Self {
        Self { is_named_by_serial, ..self }
    }

    /// The namespace to join, instead of the kubeconfig's.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// The time between reports.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    /// The lifetime to ask for. The agent asks for less if the approver says so.
    pub fn cert_lifetime(self, cert_lifetime: Duration) -> Self {
        Self { cert_lifetime, ..self }
    }

    /// The TPM to make and keep the keys in: a device, or a Unix socket. It does not go with a given client.
    ///
    /// The TPM's work, which at a join can take a minute, runs on threads of its own, and never blocks the runtime.
    pub fn tpm(self, path: impl Into<PathBuf>) -> Self {
        Self { tpm: Some(path.into()), ..self }
    }

    /// What applies plans. Without one, the Host reports that it cannot apply its plan.
    pub fn provisioner(self, provisioner: impl Provisioner) -> Self {
        Self { provisioner: Some(Box::new(provisioner)), ..self }
    }

    /// Whether to record the first plan as applied without provisioning, on a machine that already runs it.
    pub fn adopt(self, adopt: bool) -> Self {
        Self { adopt, ..self }
    }

    /// Whether this host consents to become a Cluster API Machine, whose bootstrap data it then runs with the
    /// rights of this process. It applies no plan, so this excludes a provisioner, adoption and a given client.
    pub fn run_bootstrap(mut self, run_bootstrap: bool) -> Self {
        self.machine.run_bootstrap = run_bootstrap;
        self
    }

    /// The program that undoes a bootstrap or a plan when the Host is ordered to clean up. Without one, a bootstrap
    /// is undone by `kubeadm reset --force`, and a plan not at all.
    pub fn cleanup(mut self, program: impl Into<PathBuf>) -> Self {
        self.machine.cleanup = Some(program.into());
        self
    }

    /// How long a bootstrap or a cleaning may run before it is killed, with its children.
    pub fn time_limit(mut self, time_limit: Duration) -> Self {
        self.machine.time_limit = time_limit;
        self
    }

    /// How long the new API server or kubelet of an upgrade in place may take to be healthy, before the box goes back.
    pub fn upgrade_timeout(mut self, timeout: Duration) -> Self {
        self.machine.upkeep.timeout = timeout;
        self
    }

    /// Where an upgrade in place downloads Kubernetes, instead of where `hostgate node prepare` did.
    pub fn release_url(mut self, url: impl Into<String>) -> Self {
        self.machine.upkeep.release_url = Some(url.into());
        self
    }
}
