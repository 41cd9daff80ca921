//! A client that is not the agent: it sends any request, and follows it by hand.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Api, Door, Reply, Site, condition, merged, pkcs10::Draft, text};

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

pub struct Machine<'a> {
    site: &'a Site<'a>,
    pub draft: Draft,
}

impl<'a> Site<'a> {
    /// A new key, for the Host of this name.
    pub fn machine(&'a self, name: &str) -> Machine<'a> {
        self.machine_with(Draft::host(&self.name, name))
    }

    pub fn machine_with(&'a self, draft: Draft) -> Machine<'a> {
        Machine { site: self, draft }
    }

    /// A CSR object as the agent's, around any PEM.
    pub fn csr(&self, pem: &str, change: Value) -> Value {
        let spec = json!({
            "request": BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kube-apiserver-client",
            "usages": ["client auth", "digital signature"], "expirationSeconds": 86_400,
        });
        merged(json!({ "metadata": { "name": self.sandbox.fresh("request") }, "spec": spec }), change)
    }

    /// Follows a request that the API server has taken.
    #[track_caller]
    pub fn follow(&self, created: Reply) -> Request<'a> {
        Request { admin: self.admin, name: text(&created.ok()["metadata"]["name"]) }
    }
}

impl<'a> Machine<'a> {
    #[track_caller]
    pub fn ask(&self, sender: &Api) -> Request<'a> {
        self.ask_with(sender, json!({}))
    }

    #[track_caller]
    pub fn ask_with(&self, sender: &Api, change: Value) -> Request<'a> {
        self.site.follow(sender.create(CSRS, &self.site.csr(&self.draft.pem(), change)))
    }

    /// A client with this key, and the certificate of `request`.
    #[track_caller]
    pub fn login(&self, request: &Request<'_>) -> Api {
        let is_direct = request.admin.get(&request.path())["spec"]["signerName"] != "hostgate.dev/host";
        Api::new(&self.site.hostgate.kubeconfig_at(
            if is_direct { Door::Direct } else { Door::Gateway },
            &json!({
                "client-certificate-data": BASE64_STANDARD.encode(request.certificate()),
                "client-key-data": BASE64_STANDARD.encode(self.draft.key.serialize_pem()),
            }),
        ))
    }
}

pub struct Request<'a> {
    admin: &'a Api,
    pub name: String,
}

/// hostgate's own verdict, which stands beside a person's approval.
fn verdict(csr: &Value) -> Option<Value> {
    let mut conditions =
        ["Denied", "hostgate.dev/Admitted", "Approved"].map(|kind| condition(csr, kind)).into_iter();
    conditions.find(|found| {
        found.is_object()
            && (found["type"] != "Approved" || found["reason"] == "Joined" || found["reason"] == "Renewed")
    })
}

impl Request<'_> {
    pub fn path(&self) -> String {
        format!("{CSRS}/{}", self.name)
    }

    pub fn is_pending(&self) -> bool {
        self.admin.get(&self.path())["status"]["conditions"].is_null()
    }

    /// The reason of hostgate's verdict, once there is one.
    #[track_caller]
    pub fn verdict(&self) -> String {
        let csr = self.admin.await_object(&self.path(), "is judged", |csr| verdict(csr).is_some());
        let found = verdict(&csr).unwrap();
        let admits = found["type"] != "Denied" && found["status"] == "True";
        assert_eq!(admits, found["reason"] == "Joined" || found["reason"] == "Renewed", "{found}");
        text(&found["reason"])
    }

    #[track_caller]
    pub fn certificate(&self) -> Vec<u8> {
        let csr = self
            .admin
            .await_object(&self.path(), "is signed", |csr| csr["status"]["certificate"].is_string());
        BASE64_STANDARD.decode(text(&csr["status"]["certificate"])).unwrap()
    }
}
