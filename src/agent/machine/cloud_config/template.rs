//! Renders `## template: jinja` as cloud-init does, with the variables that hostgate has.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use minijinja::{
    Environment, Error, ErrorKind, State, UndefinedBehavior, Value,
    syntax::SyntaxConfig,
    value::{Enumerator, Object},
};
use parking_lot::Mutex;

use super::{
    engine::evaluate,
    refusal::{Refusal, shown},
};
use crate::api::{machine::provider_id, subject::ObjectKey};

/// What a template can ask about.
pub struct Variables {
    pub host: ObjectKey,
    pub local_ipv4: Option<Ipv4Addr>,
    /// The Machine's.
    pub kubernetes_version: Option<semver::Version>,
}

/// `source` is what follows the header, which is on line `header_line`.
pub fn render(source: &str, header_line: usize, variables: &Variables) -> Result<String, Refusal> {
    let missed = Missed::default();
    let refusal = |error: Error| {
        let line = header_line + error.line().unwrap_or(1);
        let mut causes = std::iter::successors(Some(&error), |error| {
            std::error::Error::source(*error).and_then(|cause| cause.downcast_ref())
        });
        if causes.any(|cause| cause.kind() == ErrorKind::OutOfFuel) {
            return Refusal::RunawayTemplate;
        }
        // Operators and methods have their own kinds of error for an undefined value.
        match missed.lock().take().filter(|_| error.to_string().contains("undefined")) {
            Some(name) => Refusal::UnknownVariable { line, name: shown(&name) },
            // The error's detail can quote the template.
            None => Refusal::Template { line, kind: error.kind().to_string() },
        }
    };
    let syntax = SyntaxConfig::builder().trim_blocks(true).build().map_err(refusal)?;
    let mut jinja = Environment::new();
    jinja.set_syntax(syntax);
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_unknown_method_callback(python_method);
    let context = context(variables, &jinja, &missed);
    let rendered = evaluate(jinja, source, context).map_err(refusal)?;
    Ok(rendered + if source.ends_with('\n') { "\n" } else { "" })
}

/// The Python methods that templates call. They run as filters, which pay for what they make.
fn python_method(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let filter = match method {
        "split" | "lower" | "upper" | "replace" | "items" => method,
        "strip" => "trim",
        _ => return Err(ErrorKind::UnknownMethod.into()),
    };
    state.apply_filter(filter, &[std::slice::from_ref(value), args].concat())
}

fn context(variables: &Variables, jinja: &Environment, missed: &Missed) -> Value {
    let scope = |prefix, entries: &[(&str, Value)]| {
        let entries = entries.iter().map(|(key, value)| (key.to_string(), value.clone())).collect();
        Value::from_object(Scope { prefix, entries, missed: missed.clone() })
    };
    let (name, provider_id) = (Value::from(&*variables.host.name), Value::from(provider_id(&variables.host)));
    let v1 =
        ["instance_id", "instance-id", "local_hostname", "local-hostname"].map(|key| (key, name.clone()));
    let mut meta_data = v1.to_vec();
    meta_data.extend(["hostname", "name"].map(|key| (key, name.clone())));
    meta_data.extend(["provider_id", "provider-id", "providerid"].map(|key| (key, provider_id.clone())));
    if let Some(address) = variables.local_ipv4 {
        meta_data.extend(["local_ipv4", "local-ipv4"].map(|key| (key, address.to_string().into())));
    }
    meta_data.extend(
        variables.kubernetes_version.iter().map(|it| ("kubernetes_version", format!("v{it}").into())),
    );
    let meta_data = scope("ds.meta_data.", &meta_data);
    let ds = scope("ds.", &[("meta_data", meta_data.clone()), ("meta-data", meta_data)]);
    let mut root = vec![("ds", ds), ("v1", scope("v1.", &v1))];
    root.extend(v1);
    // So that looking up `range` is no miss.
    root.extend(jinja.globals());
    scope("", &root)
}

/// The last variable that was asked for in vain. The engine's error does not name it.
type Missed = Arc<Mutex<Option<String>>>;

#[derive(Debug)]
struct Scope {
    prefix: &'static str,
    entries: BTreeMap<String, Value>,
    missed: Missed,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let key = key.as_str()?;
        let value = self.entries.get(key).cloned();
        if value.is_none() {
            *self.missed.lock() = Some(self.prefix.chars().chain(key.chars().take(100)).collect());
        }
        value
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.entries.keys().map(|key| key.as_str().into()).collect())
    }
}
