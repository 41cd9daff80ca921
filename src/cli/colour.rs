//! The colour of each state.

use anstyle::AnsiColor::{Green, Red, Yellow};

pub fn state(word: &str) -> String {
    let style = match word {
        "Healthy" | "Ready" | "Provisioned" | "Reporting" => Green,
        "Waiting"
        | "WaitingForNodes"
        | "PlanPending"
        | "Deleting"
        | "NotJoined"
        | "Unschedulable"
        | "Dirty"
        | "Pending"
        | "WaitingForCluster"
        | "WaitingForBootstrapData"
        | "WaitingForHost"
        | "Bootstrapping"
        | "HeldForUpgrade"
        | "Upgrading"
        | "CleaningUp" => Yellow,
        "HostsMissing" | "PlanFailed" | "BootstrapFailed" | "NoProvisioner" | "NoInitialHost"
        | "WaitTimedOut" | "ReleaseFailed" | "NotReady" | "Revoked" | "Denied" | "NotReporting"
        | "Stopped" | "Cloned" | "NodeMissing" | "NoEndpoint" | "NoAddress" | "WaitingForAddress"
        | "SiteUnreachable" | "Unreadable" | "UpgradeStuck" | "UpgradeRolledBack" | "CertificatesEnding"
        | "InPlaceUnavailable" => Red,
        _ => return word.into(),
    }
    .on_default();
    format!("{style}{word}{style:#}")
}
