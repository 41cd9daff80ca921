//! The things that can happen to a Host.

/// The `action` of an audit line, and the reason of its Event.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::EnumIter)]
pub enum Action {
    Joined,
    Renewed,
    Approved,
    Denied,
    Restored,
    Revoked,
    Unrevoked,
    Reset,
    Bound,
    Unbound,
    Planned,
    Claimed,
    CleanupOrdered,
    Cleaned,
    NeverCleaned,
    LogsRequested,
    UpdateOrdered,
    Deleted,
}

impl Action {
    pub fn name(self) -> &'static str {
        self.into()
    }
}
