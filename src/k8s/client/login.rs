//! Bearer tokens, and errors of credential plugins that do not show them.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::{client::AuthError, config::AuthInfo};
use parking_lot::Mutex;
use tower::BoxError;

use crate::k8s::error::causes;

/// As in client-go. A Pod's token is replaced long before it ends.
const REREAD_AFTER: Duration = Duration::from_secs(50);

/// The token without the white space that editors and `echo` leave around it.
pub fn clean(token: &str) -> Result<&str> {
    let token = token.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "the token is empty");
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' '),
        "the token has a line break or another character that HTTP cannot carry; copy it again"
    );
    Ok(token)
}

pub fn read_token(path: &str) -> Result<String> {
    // Not the path: people paste the token itself there.
    let text = fs::read_to_string(path).context("cannot read the file that `tokenFile` names")?;
    Ok(clean(&text).context("cannot use the file that `tokenFile` names")?.into())
}

/// A token that is read again from time to time. If the file goes bad, the last good token stays in use.
#[derive(Clone)]
pub struct TokenFile {
    path: String,
    last: Arc<Mutex<(Instant, HeaderValue)>>,
}

impl TokenFile {
    pub fn of(user: &AuthInfo) -> Result<Option<Self>> {
        let open = |path: &String| {
            Ok(Self { path: path.clone(), last: Arc::new(Mutex::new((Instant::now(), header(path)?))) })
        };
        user.token_file.as_ref().map(open).transpose()
    }

    pub fn authorize<B>(&self, mut request: Request<B>) -> Request<B> {
        request.headers_mut().insert(AUTHORIZATION, self.header_at(Instant::now()));
        request
    }

    fn header_at(&self, now: Instant) -> HeaderValue {
        let (read_at, value) = &mut *self.last.lock();
        if now >= *read_at + REREAD_AFTER {
            *read_at = now;
            if let Ok(fresh) = header(&self.path) {
                *value = fresh;
            }
        }
        value.clone()
    }
}

fn header(path: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", read_token(path)?))?;
    value.set_sensitive(true);
    Ok(value)
}

/// kube's errors quote what a credential plugin printed, which may be a token.
pub fn without_output(error: BoxError) -> BoxError {
    let plain = causes(error.as_ref()).find_map(|cause| match cause.downcast_ref()? {
        AuthError::AuthExecRun { cmd, out } => {
            Some(format!("the credential plugin {cmd} failed ({}); run it by hand to see why", out.status))
        }
        AuthError::AuthExecParse(_) => Some("the credential plugin did not print an ExecCredential".into()),
        _ => None,
    });
    plain.map_or(error, BoxError::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_file_is_trimmed_read_again_and_outlives_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "first\r\n").unwrap();
        let user = AuthInfo { token_file: Some(file.path().display().to_string()), ..AuthInfo::default() };
        let (token, start) = (TokenFile::of(&user).unwrap().unwrap(), Instant::now());
        assert_eq!(token.header_at(start), "Bearer first");
        fs::write(&file, "second\n").unwrap();
        assert_eq!(token.header_at(start + REREAD_AFTER), "Bearer second");
        drop(file);
        assert_eq!(token.header_at(start + 2 * REREAD_AFTER), "Bearer second");
    }
}
