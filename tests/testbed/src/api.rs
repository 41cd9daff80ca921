//! The Kubernetes API as plain JSON, so that a test shares no types with what it tests.

use std::sync::{Arc, Mutex};

use axum::http::{Request, request::Builder};
use futures::{AsyncBufReadExt, StreamExt};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::Value;
use tokio::task::JoinHandle;

use crate::{RUNTIME, eventually, text};

#[derive(Clone)]
pub struct Api(pub(crate) Client);

#[derive(Debug)]
#[must_use]
pub struct Reply {
    /// Zero if no answer came.
    pub code: u16,
    pub body: Value,
    pub warnings: Vec<String>,
    /// The UID of the PriorityLevelConfiguration that the request was counted against.
    pub priority_level: Option<String>,
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.code), "{}: {}", self.code, self.body);
        self.body
    }

    #[track_caller]
    pub fn refused(self, code: u16, words: &str) {
        let message = self.body["message"].as_str().unwrap_or_default();
        assert!(self.code == code && message.contains(words), "expected {code}, {words:?}: {self:?}");
    }
}

impl Api {
    pub fn new(kubeconfig: &Value) -> Self {
        let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig.clone()).unwrap();
        RUNTIME.block_on(async {
            let mut config =
                Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            Self(Client::try_from(config).unwrap())
        })
    }

    pub async fn send(&self, request: Builder, body: String) -> Reply {
        let answer = async {
            let (head, body) =
                self.0.send(request.body(Body::from(body.into_bytes())).unwrap()).await?.into_parts();
            let bytes = body.collect_bytes().await?;
            let warnings =
                head.headers.get_all("warning").iter().map(|line| line.to_str().unwrap().into()).collect();
            let body =
                serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            let priority_level =
                head.headers.get("x-kubernetes-pf-prioritylevel-uid").map(|uid| uid.to_str().unwrap().into());
            kube::Result::<Reply>::Ok(Reply { code: head.status.as_u16(), body, warnings, priority_level })
        };
        answer.await.unwrap_or_else(|error| Reply {
            code: 0,
            body: format!("{error:?}").into(),
            warnings: Vec::new(),
            priority_level: None,
        })
    }

    /// A PATCH is a merge patch.
    pub async fn exchange(&self, method: &str, path: &str, body: &Value) -> Reply {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", content_type);
        self.send(request, if body.is_null() { String::new() } else { body.to_string() }).await
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        RUNTIME.block_on(self.exchange(method, path, body))
    }

    pub fn read(&self, path: &str) -> Reply {
        self.call("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.read(path).ok()
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)["items"].take()).unwrap()
    }

    pub fn create(&self, path: &str, object: &Value) -> Reply {
        self.call("POST", path, object)
    }

    pub fn patch(&self, path: &str, change: Value) -> Reply {
        self.call("PATCH", path, &change)
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.call("DELETE", path, &Value::Null)
    }

    /// The object, once it exists and `holds`.
    #[track_caller]
    pub fn await_object(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = LastSeen(Value::Null);
        eventually(&format!("{path} {what}"), || {
            let reply = self.read(path);
            last.0 = reply.body;
            (reply.code == 200 && holds(&last.0)).then(|| last.0.take())
        })
    }

    /// Calls `sink` with each change to a collection from now on, until the result is dropped.
    pub fn watch(&self, path: &str, mut sink: impl FnMut(Value) + Send + 'static) -> Watch {
        let now = text(&self.get(&format!("{path}?limit=1"))["metadata"]["resourceVersion"]);
        let request = Request::get(format!("{path}?watch=true&resourceVersion={now}")).body(Vec::new());
        let mut lines = Box::pin(RUNTIME.block_on(self.0.request_stream(request.unwrap())).unwrap().lines());
        Watch(RUNTIME.spawn(async move {
            while let Some(Ok(line)) = lines.next().await {
                sink(serde_json::from_str::<Value>(&line).unwrap()["object"].take());
            }
        }))
    }

    pub fn record(&self, paths: &[&str]) -> Recording {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let watch = |path: &&str| {
            let seen = seen.clone();
            self.watch(path, move |object| seen.lock().unwrap().push(object))
        };
        Recording { _watches: paths.iter().map(watch).collect(), seen }
    }
}

struct LastSeen(Value);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- last seen: {} {} {}",
                self.0["metadata"]["annotations"], self.0["spec"], self.0["status"]
            );
        }
    }
}

pub struct Watch(JoinHandle<()>);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub struct Recording {
    seen: Arc<Mutex<Vec<Value>>>,
    _watches: Vec<Watch>,
}

impl Recording {
    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    /// Every revision so far, in the order in which etcd stored them.
    pub fn history(&self) -> Vec<Value> {
        let mut seen = self.seen.lock().unwrap().clone();
        seen.sort_by_cached_key(|object| {
            text(&object["metadata"]["resourceVersion"]).parse::<u64>().unwrap()
        });
        seen
    }
}
