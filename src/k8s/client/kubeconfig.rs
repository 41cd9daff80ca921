//! Reads kubeconfigs as kubectl does. An error names the field and never its value, which may be a credential.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Config,
    config::{AuthInfo, Cluster},
};
use secrecy::ExposeSecret;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{login, proxy, tls, url};
use crate::{api::syntax, k8s::yaml};

/// One kubeconfig, and the folder that its relative paths start from.
pub struct Document {
    pub content: Value,
    pub folder: PathBuf,
}

#[derive(Deserialize)]
struct Choice {
    cluster: Option<String>,
    user: Option<String>,
    namespace: Option<String>,
}

pub(super) fn load(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<PathBuf> = match path {
        Some(path) => vec![path.into()],
        None if listed.is_empty() => vec![std::env::home_dir().unwrap_or_default().join(".kube/config")],
        None => std::env::split_paths(&listed).collect(),
    };
    let cannot_use = |paths: &[PathBuf]| {
        let names: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        format!("cannot use the kubeconfig {}", names.join(":"))
    };
    let (mut documents, mut missing) = (Vec::new(), Vec::new());
    for path in &paths {
        match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => missing.push(error),
            file => {
                let read = file.map_err(Into::into).and_then(|file| read(file, path));
                documents.extend(read.with_context(|| cannot_use(std::slice::from_ref(path)))?);
            }
        }
    }
    let config = if missing.len() == paths.len() {
        Err(missing.pop().map_or_else(|| anyhow!("no file is named"), Into::into))
    } else {
        resolve(&documents, context)
    };
    config.with_context(|| cannot_use(&paths))
}

pub(super) fn read(input: impl std::io::Read, path: &Path) -> Result<Vec<Document>> {
    let contents = yaml::read_all(input).map_err(|error| match error {
        // The parser's own words can quote a token.
        yaml::Error::Syntax { line, .. } => anyhow!("it is not a valid kubeconfig, near line {line}"),
        other => other.into(),
    })?;
    let folder = path.parent().unwrap_or(path);
    Ok(contents.into_iter().map(|content| Document { content, folder: folder.into() }).collect())
}

/// The settings of one context, with every file but a `tokenFile` read in. The first document to name a thing wins.
pub fn resolve(documents: &[Document], context: Option<&str>) -> Result<Config> {
    let current = || documents.iter().find_map(|document| text(&document.content["current-context"]));
    let name = context.filter(|name| !name.is_empty()).map(String::from).or_else(current);
    let name = name.context("it has no `current-context`; set one, or pass --context")?;
    let (choice, _) = entry::<Choice>(documents, "context", &name)?
        .with_context(|| format!("it has no context {name:?}; see `kubectl config get-contexts`"))?;
    let cluster_name = choice.cluster.unwrap_or_default();
    let (mut cluster, folder) = entry::<Cluster>(documents, "cluster", &cluster_name)?
        .with_context(|| format!("it has no cluster {cluster_name:?}, which the context {name:?} names"))?;

    let mut config = reach(&mut cluster, folder)?;
    if let Some(namespace) = choice.namespace {
        let checked = syntax::namespace(&namespace);
        config.default_namespace = checked.map_err(|rule| anyhow!("the context's `namespace` {rule}"))?;
    }
    // Like kubectl, go on without a user.
    if let Some((user, folder)) = entry(documents, "user", &choice.user.unwrap_or_default())? {
        config.auth_info = credentials(user, folder)?;
    }
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into()?);
    }
    Ok(config)
}

/// A name or other text that is not empty. YAML reads some as numbers.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

/// The named entry of `clusters`, `users` or `contexts`, and its document's folder.
fn entry<'a, T: DeserializeOwned>(
    documents: &'a [Document],
    kind: &str,
    name: &str,
) -> Result<Option<(T, &'a Path)>> {
    let found = documents.iter().find_map(|Document { content, folder }| {
        let mut entries = content[format!("{kind}s")].as_array()?.iter();
        Some((entries.find(|entry| text(&entry["name"]).unwrap_or_default() == name)?, folder.as_path()))
    });
    let Some((entry, folder)) = found else { return Ok(None) };
    // To kubectl, an empty string is an absent field.
    let fields =
        entry[kind].as_object().into_iter().flatten().filter(|(_, value)| *value != "" && !value.is_null());
    let fields =
        fields.map(|(key, value)| (key.clone(), text(value).map_or_else(|| value.clone(), Value::from)));
    let typed = serde_path_to_error::deserialize(fields.collect::<Value>());
    let typed = typed.map_err(|error| anyhow!("`{}` of the {kind} {name:?} is not valid", error.path()))?;
    Ok(Some((typed, folder)))
}

fn reach(cluster: &mut Cluster, folder: &Path) -> Result<Config> {
    let server = cluster.server.as_deref().context("its cluster has no `server`")?;
    let mut config =
        Config::new(url::server(server).context("cannot use `server` (write it as https://HOST:PORT)")?);
    let proxy_url = cluster.proxy_url.as_deref().map(proxy::parse).transpose();
    config.proxy_url = proxy_url.with_context(|| format!("cannot use `proxy-url` ({})", proxy::FORM))?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name.clone();
    let (data, file) = (cluster.certificate_authority_data.as_deref(), cluster.certificate_authority.take());
    if let Some(pem) = contents("certificate-authority", data, file, folder)? {
        let trusted: Vec<Vec<u8>> = tls::certificates(&pem).iter().map(|der| der.to_vec()).collect();
        ensure!(!trusted.is_empty(), "`certificate-authority` holds no PEM certificate");
        config.root_cert = Some(trusted);
        cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(pem));
    }
    Ok(config)
}

fn credentials(mut user: AuthInfo, folder: &Path) -> Result<AuthInfo> {
    let (data, file) = (user.client_certificate_data.as_deref(), user.client_certificate.take());
    let certificate = contents("client-certificate", data, file, folder)?;
    user.client_certificate_data = certificate.map(|pem| BASE64_STANDARD.encode(pem));
    let (data, file) = (user.client_key_data.as_ref().map(|key| key.expose_secret()), user.client_key.take());
    let key = contents("client-key", data, file, folder)?;
    user.client_key_data = key.map(|pem| BASE64_STANDARD.encode(pem).into());

    let locate = |path: &str| folder.join(path).to_string_lossy().into_owned();
    if let Some(token) = user.token.take() {
        user.token = Some(login::clean(token.expose_secret()).context("cannot use `token`")?.into());
    }
    // The file wins over `token`, if it can be read.
    if let Some(path) = user.token_file.take().as_deref().map(locate) {
        match login::read_token(&path) {
            Ok(token) => (user.token, user.token_file) = (Some(token.into()), Some(path)),
            Err(error) if user.token.is_none() => return Err(error),
            Err(_) => {}
        }
    }
    for (key, token) in user.auth_provider.iter_mut().flat_map(|provider| &mut provider.config) {
        if key == "id-token" || key == "access-token" {
            *token = login::clean(token).with_context(|| format!("cannot use `{key}`"))?.into();
        }
    }
    // A bare command is looked up in PATH.
    if let Some(command) = user.exec.as_mut().and_then(|plugin| plugin.command.as_mut())
        && command.contains('/')
    {
        *command = locate(command);
    }
    Ok(user)
}

/// The bytes of `FIELD-data`, or else of the file that `FIELD` names.
fn contents(field: &str, data: Option<&str>, file: Option<String>, folder: &Path) -> Result<Option<Vec<u8>>> {
    if let Some(data) = data {
        let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>()).ok();
        return decoded.map(Some).with_context(|| format!("`{field}-data` is not base64"));
    }
    let read = file.map(|file| fs::read(folder.join(file))).transpose();
    read.with_context(|| {
        format!("cannot read the file that `{field}` names (the content itself goes in `{field}-data`)")
    })
}
