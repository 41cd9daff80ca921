//! A box whose reports the test writes, since a real agent would run bootstrap data as root.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Api, Site, Token, merged, text, until};

pub struct ScriptedBox<'a> {
    site: &'a Site<'a>,
    pub name: String,
    pub api: Api,
    /// The agent's part of each report.
    agent: Value,
}

/// Any 32 bytes are a public key, but for a few small numbers.
fn sealing_key(site: &Site<'_>) -> String {
    let unique: String = site.sandbox.fresh("key").chars().rev().collect();
    BASE64_STANDARD.encode(format!("{unique:x<32}"))
}

impl<'a> Site<'a> {
    /// A box with a new disk that has joined, and has reported that it runs bootstrap data.
    #[track_caller]
    pub fn scripted_box(&'a self, name: &str, token: &Token) -> ScriptedBox<'a> {
        let machine = self.machine(name);
        let api = machine.login(&machine.ask(&token.api));
        self.admin.await_object(&self.host_path(name), "holds its certificate", |host| {
            host["spec"]["identity"]["current"]["certificates"][0]["credentialID"].is_string()
        });
        let agent = json!({
            "runsBootstrap": true, "disk": self.sandbox.fresh("disk"), "sealingKey": sealing_key(self),
            "mainAddress": "192.0.2.1",
        });
        let mut joined = ScriptedBox { site: self, name: name.into(), api, agent };
        joined.says(json!({}));
        joined
    }
}

impl ScriptedBox<'_> {
    /// Reports with this change, which then stays. Returns the Host.
    #[track_caller]
    pub fn says(&mut self, change: Value) -> Value {
        let time = k8s_openapi::jiff::Timestamp::now();
        self.agent = merged(self.agent.take(), change);
        let report = json!({"time": time, "agent": self.agent, "agentVersion": "0.2.0"});
        self.site.update_status_as(&self.api, &self.name, json!({"status": {"report": report}})).ok()
    }

    /// Another box with the same disk, and an agent process of its own.
    pub fn copy(&self) -> Self {
        let agent = merged(self.agent.clone(), json!({"sealingKey": sealing_key(self.site)}));
        Self { site: self.site, name: self.name.clone(), api: self.api.clone(), agent }
    }

    /// Waits for bootstrap data, and runs it to this end. Returns the name of its Machine.
    #[track_caller]
    pub fn bootstraps(&mut self, outcome: &str) -> String {
        let (admin, path) = (self.site.admin, self.site.host_path(&self.name));
        let host = admin.await_object(&path, "has data", |host| host["status"]["bootstrap"].is_object());
        let (id, machine) = (&host["spec"]["machine"]["id"], text(&host["spec"]["machine"]["name"]));
        self.says(json!({"run": {"id": id, "phase": "Running"}, "cleaned": null}));
        let own = format!("{}/{machine}", self.site.hostgate_machines());
        until("hostgate shows the run", || admin.get(&own)["status"].to_string().contains("is running"));
        self.says(json!({"run": {"phase": outcome}}));
        machine
    }

    /// Waits for the order to clean, and confirms it.
    #[track_caller]
    pub fn cleans(&mut self, change: Value) {
        let path = self.site.host_path(&self.name);
        let host =
            self.site.admin.await_object(&path, "has an order", |host| host["spec"]["cleanup"].is_object());
        self.agent = merged(self.agent.take(), change);
        self.says(json!({"run": null, "cleaned": host["spec"]["cleanup"]["id"]}));
    }
}
