//! What follows from reporting to a gateway: its CA can change, and this machine's clock is not checked.

use jiff::{SignedDuration, Timestamp};
use x509_parser::parse_x509_certificate;

use crate::{
    agent::state::identity::Credential,
    k8s::{client::certificates, endpoint::Endpoint},
};

/// Beyond this, kubeadm's certificates do not work across a site.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);

/// The endpoint to use from now on, if the gateway has named another CA than the one that it was recognised by.
pub fn after_a_rotation(endpoint: &Endpoint, authority: &str) -> Option<Endpoint> {
    let rotated = endpoint.with_authority_of(&Endpoint::of_the_gateway(&endpoint.server, authority).ok()?);
    (rotated != *endpoint && rotated.is_gateway()).then_some(rotated)
}

/// Whether the certificate is from another CA than the one that the gateway has named, and so will be forgotten.
pub fn is_by_an_earlier_ca(credential: &Credential, authority: &str) -> bool {
    let [own, named] = [credential.certificate.as_deref().unwrap_or_default(), authority]
        .map(|pem| certificates(pem.as_bytes()));
    let [own, named] = [&own, &named].map(|chain| Some(parse_x509_certificate(chain.first()?).ok()?.1));
    own.zip(named).is_some_and(|(own, named)| own.issuer() != named.subject())
}

/// In words that stay the same from one report to the next, so that it is logged once.
pub fn clock_problem(own: Timestamp, gateway: Timestamp) -> Option<String> {
    let offset = own.duration_since(gateway);
    let amount = match offset.abs().as_hours() / 24 {
        0 => "more than five minutes".to_owned(),
        days => format!("{days} day(s)"),
    };
    let direction = if offset.is_negative() { "behind" } else { "ahead of" };
    (offset.abs() > CLOCK_TOLERANCE).then(|| {
        format!("this machine's clock is {amount} {direction} the gateway's; set the clock, since Kubernetes needs it")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::fixtures::now;

    #[test]
    fn only_a_clock_that_is_far_off_is_a_problem() {
        let problem = |minutes| clock_problem(now() + SignedDuration::from_mins(minutes), now());
        assert_eq!(problem(-4), None);
        assert!(problem(6).unwrap().contains("is more than five minutes ahead of the gateway's"));
        assert!(problem(-800 * 24 * 60).unwrap().contains("is 800 day(s) behind the gateway's"));
    }
}
