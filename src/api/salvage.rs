//! Reading what can be read of a Host. The schema lets some values through that have no place in its types.

use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use super::{host::Host, text::printable};

/// With more faults than this, the rest of the status or the spec is left out whole.
const MAX_FAULTS: usize = 16;

impl Host {
    /// Leaves out each field that cannot be read, and notes it in `unreadable`.
    pub fn salvaged(mut stored: Value) -> Self {
        let mut unreadable = Vec::new();
        loop {
            let path = match serde_path_to_error::deserialize(&stored) {
                Ok(host) => return Self { unreadable, ..host },
                Err(error) => error.path().clone(),
            };
            let depth = if unreadable.len() < MAX_FAULTS { usize::MAX } else { 1 };
            let fields = fields_of(&path, depth);
            unreadable.push(printable(&fields.join("."), 100));
            if remove(&mut stored, &fields).is_none() {
                return Self { unreadable, ..Self::default() };
            }
        }
    }

    /// Without that, nothing that hostgate would write to the spec can be trusted.
    pub fn has_a_readable_spec(&self) -> bool {
        self.unreadable.iter().all(|path| path.starts_with("status"))
    }
}

/// A list goes as a whole.
fn fields_of(path: &Path, depth: usize) -> Vec<&str> {
    let fields = path.iter().map_while(|segment| match segment {
        Segment::Map { key } => Some(key.as_str()),
        _ => None,
    });
    fields.take(depth).collect()
}

fn remove(object: &mut Value, fields: &[&str]) -> Option<Value> {
    let (last, parents) = fields.split_last()?;
    parents.iter().try_fold(object, |object, field| object.get_mut(field))?.as_object_mut()?.remove(*last)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_faulty_fields_are_left_out() {
        let host = Host::salvaged(json!({
            "metadata": {"name": "box"}, "spec": {"clusterName": "edge"},
            "status": {"report": {"cpus": 1.0000000001, "os": "Linux", "addresses": [7]}},
        }));
        assert_eq!(host.unreadable, ["status.report.addresses", "status.report.cpus"]);
        assert_eq!((host.name(), host.cluster_name()), ("box", Some("edge")));
        assert!(host.has_a_readable_spec() && host.report().unwrap().os.is_some());
        assert!(!Host::salvaged(json!({"spec": {"plan": {}}})).has_a_readable_spec());
    }
}
