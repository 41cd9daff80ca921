//! One change to the box, with what it takes to undo it. These are stored, so each must stay readable.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::agent::node::network::Baseline;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// A file, link or folder that was not there. A folder stays if it holds something else by then.
    Made(PathBuf),
    /// The old content is in a file beside this entry.
    Replaced {
        path: PathBuf,
        access: Access,
    },
    ReplacedLink {
        path: PathBuf,
        target: PathBuf,
    },
    /// A part of a file that others may edit too. `count` is how often it held `new` before.
    Edited {
        path: PathBuf,
        old: Vec<u8>,
        new: Vec<u8>,
        count: usize,
    },
    Access {
        path: PathBuf,
        access: Access,
    },
    /// A folder that others will fill, and the names in it before. `None` if it was not there.
    Filled {
        path: PathBuf,
        kept: Option<Vec<String>>,
    },
    /// `count` is how many mounts were there before.
    Mounted {
        path: PathBuf,
        count: usize,
    },
    User(String),
    Group(String),
    SwapOff,
    /// A unit that was not enabled.
    Enabled(String),
    /// A unit of hostgate's own.
    Started(String),
    /// The Machine's lasting address.
    Address(ipnet::Ipv4Net),
    /// The changes after this one are a unit's settings.
    Configured(String),
    /// The changes after this one are to files that systemd reads.
    Units,
    Network(Baseline),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub mode: u32,
    pub user: u32,
    pub group: u32,
}

impl Access {
    pub fn of(path: &Path) -> io::Result<Self> {
        let found = path.metadata()?;
        Ok(Self { mode: found.mode() & 0o7777, user: found.uid(), group: found.gid() })
    }

    pub fn give_to(self, path: &Path) -> io::Result<()> {
        chown(path, Some(self.user), Some(self.group))?;
        fs::set_permissions(path, Permissions::from_mode(self.mode))
    }
}

/// Where `part` begins in `whole`, each time.
pub fn places_of(part: &[u8], whole: &[u8]) -> Vec<usize> {
    memchr::memmem::find_iter(whole, part).collect()
}
