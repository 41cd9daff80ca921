//! `mounts`: each is a list of the six fields of a line of fstab, of which the last four have defaults.

use super::{
    fields::{given, line, list},
    refusal::Refusal,
    yaml::Node,
};

/// cloud-init's. `nofail` keeps a missing disk from stopping the boot.
const DEFAULTS: [&str; 6] =
    ["", "", "auto", "defaults,nofail,x-systemd.after=cloud-init-network.service,_netdev", "0", "2"];

/// It has no `Debug`, since its options can hold a password.
#[derive(PartialEq)]
pub struct Mount {
    pub source: String,
    pub target: String,
    pub kind: String,
    pub options: String,
    pub dump: String,
    pub pass: String,
}

pub fn mounts(entries: &Node) -> Result<Vec<Mount>, Refusal> {
    const RULE: &str = "mounts must be a list of lists, each with a device and up to five more fields";
    let mut mounts = Vec::<Mount>::new();
    for entry in list(entries, RULE)? {
        let (listed, mut fields) = (list(entry, RULE)?, DEFAULTS.map(String::from));
        for (field, node) in fields.iter_mut().zip(listed) {
            if let Some(text) = given(Some(node)).map(line).transpose()?.filter(|text| !text.is_empty()) {
                *field = text;
            }
        }
        let [source, target, kind, options, dump, pass] = fields;
        if source.is_empty() || listed.len() > DEFAULTS.len() {
            return Err(entry.breaks(RULE));
        }
        if [&dump, &pass].iter().any(|number| number.parse::<u8>().is_err()) {
            return Err(entry.breaks("a mount's last two fields must be numbers"));
        }
        if target.is_empty() {
            // That is how cloud-init takes an earlier entry back.
            mounts.retain(|earlier| earlier.source != source);
        } else {
            mounts.push(Mount { source, target, kind, options, dump, pass });
        }
    }
    Ok(mounts)
}
