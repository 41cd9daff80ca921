//! `token create -o script` and `-o cloud-init`: a shell script that fetches the agent from the gateway, and installs it.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::api::gateway::{AGENT_PATH, Origin, Published};

const TEMPLATE: &str = include_str!("join.sh");
/// Where cloud-init puts it.
const SCRIPT: &str = "/var/lib/hostgate-join.sh";

/// It runs as root, so nothing of the gateway's ConfigMap goes in as it was read.
pub fn render(gateway: &Published, token: &str, kubeconfig: &str) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:/[]".contains(c);
    ensure!(
        gateway.url.parse::<Origin>().is_ok() && gateway.url.chars().all(is_plain),
        "the gateway's address is not https://HOST:PORT; run `hostgate doctor`"
    );
    let certificates = pem::parse_many(&gateway.authority)?.into_iter().map(pem::Pem::into_contents);
    let blocks = Vec::from_iter(certificates.map(|der| pem::Pem::new("CERTIFICATE", der)));
    let authority =
        pem::encode_many_config(&blocks, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF));
    Ok(TEMPLATE
        .replace("@URL@", &format!("{}{AGENT_PATH}", gateway.url))
        .replace("@TOKEN@", token)
        .replace("@AUTHORITY@", authority.trim_end())
        .replace("@KUBECONFIG@", kubeconfig.trim_end()))
}

/// A unit runs the script, so that a first boot without a network, or a power cut, only delays the join.
pub fn as_cloud_config(script: &str) -> Result<String> {
    let unit = format!(
        "[Unit]
Description=Install hostgate's agent
ConditionPathExists={SCRIPT}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=/bin/sh -c 'sh {SCRIPT} && rm {SCRIPT}'
Restart=on-failure
RestartSec=30

[Install]
WantedBy=multi-user.target
"
    );
    let config = json!({
        "write_files": [
            { "path": SCRIPT, "permissions": "0600", "content": script },
            { "path": "/etc/systemd/system/hostgate-join.service", "content": unit },
        ],
        "runcmd": [["systemctl", "enable", "--now", "--no-block", "hostgate-join.service"]],
    });
    Ok(format!("#cloud-config\n{}", serde_saphyr::to_string(&config)?))
}
