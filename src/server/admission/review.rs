//! The `AdmissionReview` wire format: bytes in, a decision, bytes out.
//!
//! kube's review types are not used: they parse every field, drop the uid when an object is invalid, and write a
//! patch as an array of numbers.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{
    cluster::{document::Document, mutate, validate},
    host::{
        self,
        guard::{self, Write},
    },
    json::from_json,
    user::User,
    verdict::{Refusal, Verdict, status},
};
use crate::{
    api::{
        cluster,
        names::{GATEWAY, HOSTGATE},
    },
    k8s::whoami,
};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Webhook {
    MutateCluster,
    ValidateCluster,
    MutateHost,
    ValidateHost,
}

/// A verdict, and the request that it answers.
#[derive(Debug)]
pub struct Answer {
    pub uid: String,
    pub verdict: Verdict,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an AdmissionReview")]
struct Review<R> {
    api_version: String,
    kind: String,
    request: R,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an admission request")]
struct Request<Object, Sender> {
    uid: String,
    kind: Kind,
    operation: Operation,
    sub_resource: Option<String>,
    user_info: Option<Sender>,
    options: Option<Options>,
    object: Option<Object>,
    old_object: Option<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    field_manager: Option<String>,
}

#[derive(Deserialize)]
struct Uid {
    uid: String,
}

#[derive(Deserialize)]
struct Kind {
    group: String,
    kind: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Operation {
    Create,
    Update,
    Delete,
}

impl Webhook {
    /// An error means that `body` is not a review, so there is no request to answer.
    pub fn answer(self, body: &[u8], now: Timestamp) -> Result<Answer, String> {
        let body = str::from_utf8(body).map_err(|error| format!("the review is not UTF-8: {error}"))?;
        match self {
            Self::MutateCluster => answer(body, |request| on_cluster(request, mutate::decide)),
            Self::ValidateCluster => answer(body, |request| on_cluster(request, validate::decide)),
            Self::MutateHost => answer(body, |request| on_host(request, |write| host::mutate(write, now))),
            Self::ValidateHost => answer(body, |request| on_host(request, guard::decide)),
        }
    }
}

fn answer<Object: DeserializeOwned, Sender: DeserializeOwned>(
    body: &str,
    decide: impl FnOnce(&Request<Object, Sender>) -> Result<Verdict, &'static str>,
) -> Result<Answer, String> {
    let (uid, verdict) = match open::<Request<Object, Sender>>(body) {
        Ok(request) => {
            let verdict = decide(&request).map_err(str::to_owned);
            (request.uid, verdict)
        }
        // Only a refusal that carries the uid reaches the user.
        Err(fault) => (open::<Uid>(body)?.uid, Err(fault)),
    };
    if uid.is_empty() || uid.len() > 128 {
        return Err("request.uid must be 1 to 128 bytes long".into());
    }
    Ok(Answer { uid, verdict: verdict.unwrap_or_else(|fault| Refusal::Malformed(fault).into()) })
}

fn open<R: DeserializeOwned>(body: &str) -> Result<R, String> {
    let review: Review<R> = from_json(body)?;
    if review.api_version != API_VERSION || review.kind != KIND {
        return Err(format!("expected an {KIND} of {API_VERSION}"));
    }
    Ok(review.request)
}

fn on_cluster(
    request: &Request<Document, IgnoredAny>,
    decide: fn(&Document, Option<&Document>) -> Verdict,
) -> Result<Verdict, &'static str> {
    if request.kind.group != cluster::GROUP || request.kind.kind != "Cluster" {
        return Err("this webhook reviews only Clusters of cluster.x-k8s.io");
    }
    match (request.operation, &request.object, &request.old_object) {
        (Operation::Create, Some(new), _) => Ok(decide(new, None)),
        (Operation::Update, Some(new), Some(old)) => Ok(decide(new, Some(old))),
        (Operation::Delete, None, Some(_)) => Ok(Verdict::UNTOUCHED),
        _ => Err("the review lacks the object or oldObject that its operation needs"),
    }
}

fn on_host(
    request: &Request<Value, User>,
    decide: impl Fn(&Write<'_>) -> Verdict,
) -> Result<Verdict, &'static str> {
    if request.kind.group != "hostgate.dev" || request.kind.kind != "Host" {
        return Err("this webhook reviews only Hosts of hostgate.dev");
    }
    let [new, old] =
        [&request.object, &request.old_object].map(|object| object.as_ref().unwrap_or(&Value::Null));
    if (request.operation != Operation::Delete && !new.is_object())
        || (request.operation != Operation::Create && !old.is_object())
    {
        return Err("the review lacks the object or oldObject that its operation needs");
    }
    let user = request.user_info.as_ref().ok_or("the review lacks userInfo")?;
    let is_status_update =
        request.operation == Operation::Update && request.sub_resource.as_deref() == Some("status");
    let manager = request.options.as_ref().and_then(|options| options.field_manager.as_deref());
    // The gateway has applied the same rule, and stamped the report with the host's credential.
    if is_status_update && manager == Some(GATEWAY) && whoami::is_own_account(&user.username) {
        return Ok(Verdict::UNTOUCHED);
    }
    let is_by_hostgate = manager == Some(HOSTGATE);
    Ok(decide(&Write { user, is_status_update, is_by_hostgate, new, old }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reply<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    warnings: &'a [String],
}

impl Answer {
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        let mut response = Response { uid: &self.uid, ..Response::default() };
        match &self.verdict {
            Verdict::Admit { patch, warnings } => {
                response.allowed = true;
                response.warnings = warnings;
                if !patch.is_empty() {
                    response.patch_type = Some("JSONPatch");
                    response.patch = Some(BASE64_STANDARD.encode(serde_json::to_vec(patch)?));
                }
            }
            Verdict::Refuse(refusal) => response.status = Some(status(refusal)),
        }
        let mut bytes = Vec::with_capacity(512);
        serde_json::to_writer(&mut bytes, &Reply { api_version: API_VERSION, kind: KIND, response })?;
        Ok(bytes)
    }
}
