//! What went wrong, in the words of someone standing at the machine, and whether waiting can help.

use std::time::Duration;

use jiff::Timestamp;
use rustls::CertificateError;

use crate::k8s::{
    endpoint::Endpoint,
    error::{self, certificate_fault, explain},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// hostgate or a person has yet to answer.
    Waiting,
    /// The machine has no hostname of its own yet.
    Unnamed,
    /// A dead link or an outage.
    Transient,
    /// The API server does not know the credential. A new token takes a moment to be known.
    Unauthorized,
    /// It will not pass by itself, but a person can mend it while the agent keeps trying.
    Refused,
    /// The agent must not go on.
    Fatal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AgentError {
    pub kind: Kind,
    pub message: String,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> AgentError {
        AgentError { kind: self, message: message.into() }
    }

    /// How long a single run keeps trying.
    pub fn patience(self) -> Duration {
        match self {
            Self::Waiting => Duration::MAX,
            Self::Transient => Duration::from_secs(10),
            Self::Unnamed => Duration::from_secs(5),
            Self::Unauthorized => Duration::from_secs(2),
            Self::Refused | Self::Fatal => Duration::ZERO,
        }
    }
}

impl AgentError {
    /// In the words for this endpoint. To the agent's client, a gateway is an API server.
    pub fn at(self, endpoint: &Endpoint) -> Self {
        if endpoint.is_gateway() {
            self.kind.because(self.message.replace("the API server", "the gateway"))
        } else {
            self
        }
    }
}

pub fn fatal(error: anyhow::Error) -> AgentError {
    Kind::Fatal.because(explain(&error))
}

/// Limits the time of a whole call. The client's own limit ends with the response's headers.
pub async fn call<T, E: Into<anyhow::Error>>(call: impl Future<Output = Result<T, E>>) -> anyhow::Result<T> {
    let answer = tokio::time::timeout(Duration::from_secs(20), call).await;
    answer.map_err(|_| anyhow::anyhow!("no answer from the API server: timed out"))?.map_err(Into::into)
}

impl From<anyhow::Error> for AgentError {
    fn from(error: anyhow::Error) -> Self {
        if let Some(fault) = certificate_fault(&error) {
            return Kind::Refused.because(in_plain_words(fault));
        }
        let detail = explain(&error);
        match error::status(error.as_ref()).map(|status| status.code) {
            Some(401) => {
                Kind::Unauthorized.because("the API server does not accept this agent's credentials")
            }
            Some(403) if detail.contains("certificatesigningrequests") => Kind::Transient.because(format!(
                "{detail}; is hostgate installed with SecureAccess=true, is DirectAccess on, and is the token one of its own?"
            )),
            Some(403) if error::lacks_a_right(&error) && detail.contains("hosts/status") => Kind::Transient.because(format!(
                "{detail}; if DirectAccess is off, switch it on until `hostgate host handover --gateway` has moved this host"
            )),
            _ => Kind::Transient.because(detail),
        }
    }
}

fn in_plain_words(fault: &CertificateError) -> String {
    let clock = format!("this machine's clock ({:.0})", Timestamp::now());
    match fault {
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            format!("{clock} is before the start of the API server's certificate; set the clock")
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            format!(
                "{clock} is past the end of the API server's certificate; set the clock, or renew that certificate"
            )
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            format!(
                "the API server's certificate is not for the address in the kubeconfig ({fault}); check --server"
            )
        }
        _ => format!(
            "the API server's certificate is not signed by the CA in the kubeconfig ({fault}); \
             is it another cluster's, or does a proxy or load balancer end TLS?"
        ),
    }
}
