//! `--feature-gates`.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Features {
    secure_access: Option<bool>,
    byoh: Option<bool>,
    provider: Option<bool>,
    gateway: Option<bool>,
    direct_access: Option<bool>,
    in_place_upgrades: Option<bool>,
}

impl Features {
    pub fn secure_access(self) -> bool {
        self.secure_access == Some(true)
    }

    pub fn byoh(self) -> bool {
        self.byoh == Some(true)
    }

    pub fn provider(self) -> bool {
        self.provider == Some(true)
    }

    pub fn gateway(self) -> bool {
        self.gateway == Some(true)
    }

    pub fn in_place_upgrades(self) -> bool {
        self.in_place_upgrades == Some(true)
    }

    /// Whether hosts and tokens may be clients of the API server.
    pub fn direct_access(self) -> bool {
        self.secure_access() && self.direct_access != Some(false)
    }

    /// Whether `DirectAccess=false` is given.
    pub fn gateway_only(self) -> bool {
        self.direct_access == Some(false)
    }

    /// The flag may be repeated, and the last word on each gate counts.
    pub fn merged(all: &[Self]) -> Self {
        all.iter().fold(Self::default(), |earlier, later| Self {
            secure_access: later.secure_access.or(earlier.secure_access),
            byoh: later.byoh.or(earlier.byoh),
            provider: later.provider.or(earlier.provider),
            gateway: later.gateway.or(earlier.gateway),
            direct_access: later.direct_access.or(earlier.direct_access),
            in_place_upgrades: later.in_place_upgrades.or(earlier.in_place_upgrades),
        })
    }
}

impl FromStr for Features {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "must be GATE=true or GATE=false, separated by commas, where GATE is SecureAccess, Gateway, \
             DirectAccess, Provider, InPlaceUpgrades or BYOH";
        let mut features = Self::default();
        for setting in text.split(',').filter(|setting| !setting.trim().is_empty()) {
            let (name, value) = setting.split_once('=').ok_or(RULE)?;
            let gate = match name.trim() {
                "SecureAccess" => &mut features.secure_access,
                "BYOH" => &mut features.byoh,
                "Provider" => &mut features.provider,
                "Gateway" => &mut features.gateway,
                "DirectAccess" => &mut features.direct_access,
                "InPlaceUpgrades" => &mut features.in_place_upgrades,
                _ => return Err(RULE),
            };
            *gate = Some(value.trim().parse().map_err(|_| RULE)?);
        }
        Ok(features)
    }
}
