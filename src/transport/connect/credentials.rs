//! Finds the credentials that a configuration names. Where kube and client-go have different rules,
//! this follows client-go.
//!
//! We read the files and run the exec plugin ourselves, and hand kube only the resulting tokens and
//! certificates.

use super::plugin;
use crate::transport::BoxError;
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Kubeconfig};
use secrecy::ExposeSecret;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// How long an exec plugin may run. This is long enough for a person to log in. Without a limit,
/// one plugin that hangs would block every later renewal of the credentials.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(120);

/// The CA certificates, in DER, that the server's certificate is checked against.
pub(super) type Authorities = Vec<Vec<u8>>;

/// A configuration whose files have been read and whose exec plugin has been run.
pub(super) struct Loaded {
    pub(super) config: kube::Config,
    /// When the credentials expire, if an exec plugin issued them and gave a time.
    pub(super) expires: Option<SystemTime>,
}

/// A kubeconfig can give several sources of credentials. This removes the sources that client-go
/// would ignore, such as an empty string, or an exec plugin when there is also a token.
pub(super) fn choose_sources(config: &mut kube::Config) {
    let user = &mut config.auth_info;
    for text in [
        &mut user.username,
        &mut user.token_file,
        &mut user.client_certificate,
        &mut user.client_certificate_data,
        &mut user.client_key,
        &mut user.impersonate,
        &mut user.impersonate_uid,
    ] {
        text.take_if(|text| text.is_empty());
    }
    for secret in [&mut user.token, &mut user.client_key_data] {
        secret.take_if(|secret| secret.expose_secret().is_empty());
    }
    // The `base64` command breaks its output into lines. Go's decoder accepts the line breaks and
    // kube's decoder does not, so remove them.
    let unwrapped = |text: &str| String::from_iter(text.split_whitespace());
    user.client_certificate_data = user.client_certificate_data.as_deref().map(unwrapped);
    user.client_key_data =
        user.client_key_data.as_ref().map(|key| unwrapped(key.expose_secret()).into());
    // `tokenFile` wins over `token`. `token` is used only if the file cannot be read.
    if user.token_file.as_ref().is_some_and(|path| read_token(path).is_ok()) {
        user.token = None;
    }
    let certificate = user.client_certificate.as_ref().or(user.client_certificate_data.as_ref());
    if user.token.is_some()
        || user.auth_provider.is_some()
        || certificate.or(user.token_file.as_ref()).or(user.username.as_ref()).is_some()
    {
        user.exec = None;
    }
    let is_plain = config.cluster_url.scheme_str() == Some("http") && config.proxy_url.is_none();
    if config.accept_invalid_certs || (is_plain && config.root_cert_file.is_none()) {
        // No certificate will be checked. Give an empty list of CAs. Otherwise kube would load the
        // system's CAs, and would fail on a minimal image that has no CAs installed.
        (config.root_cert_file, config.root_cert) = (None, Some(Vec::new()));
    } else if config.root_cert_file.is_none() {
        config.root_cert_file = authority_file(config);
    }
}

/// The path of the CA's file, so that a rotated CA can be reloaded.
///
/// kube reads the file that a kubeconfig's `certificate-authority` names, and drops the path. We
/// can recover the path if the default kubeconfig has an entry for this server whose file holds the
/// same certificates.
fn authority_file(config: &kube::Config) -> Option<PathBuf> {
    let trusted = config.root_cert.as_ref()?;
    default_kubeconfig_clusters(config)
        .filter(|cluster| cluster.certificate_authority_data.is_none())
        .filter_map(|cluster| cluster.certificate_authority.map(PathBuf::from))
        .find(|path| read_authorities(path).is_ok_and(|found| found == *trusted))
}

/// The entries for this server in the default kubeconfig: `$KUBECONFIG` or `~/.kube/config`.
pub(super) fn default_kubeconfig_clusters(
    config: &kube::Config,
) -> impl Iterator<Item = kube::config::Cluster> {
    let all = Kubeconfig::read().into_iter().flat_map(|kubeconfig| kubeconfig.clusters);
    all.filter_map(|named| named.cluster)
        .filter(|cluster| cluster.server.as_ref().is_some_and(|url| config.cluster_url == **url))
}

/// The files that [`load`] reads.
pub(super) fn files_of(config: &kube::Config) -> impl Iterator<Item = &Path> {
    let user = &config.auth_info;
    let own = [&user.client_certificate, &user.client_key, &user.token_file].into_iter().flatten();
    own.map(Path::new).chain(config.root_cert_file.as_deref())
}

/// Reads the files and runs the exec plugin, so this call blocks.
///
/// `last_good` holds the certificates that the CA's file had when it was last read. They are used
/// if that file cannot be read now, because a missing CA file must not keep us from loading a new
/// token.
pub(super) fn load(
    config: &kube::Config,
    last_good: Option<Authorities>,
) -> Result<Loaded, BoxError> {
    let mut config = config.clone();
    if let Some(path) = config.root_cert_file.take() {
        config.root_cert = Some(read_authorities(&path).or_else(|error| last_good.ok_or(error))?);
    }
    let user = &mut config.auth_info;
    read_files(user)?;
    let mut expires = None;
    if let Some(plugin) = user.exec.take() {
        let issued = plugin::run(&plugin, PLUGIN_TIMEOUT)?;
        expires = issued.expires().map(Into::into);
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        user.token = given(issued.token).map(Into::into);
        user.client_certificate_data = given(issued.client_certificate_data).map(base64);
        user.client_key_data = given(issued.client_key_data).map(|key| base64(key).into());
        if user.token.is_none() && user.client_certificate_data.is_none() {
            return Err("the exec plugin gave neither a token nor a certificate".into());
        }
    }
    if let Some(token) = &mut user.token {
        *token = tidy_token(token.expose_secret())?.into();
    }
    Ok(Loaded { config, expires })
}

fn read_files(user: &mut AuthInfo) -> Result<(), BoxError> {
    match user.token_file.take().map(|path| read_token(&path)) {
        Some(Ok(token)) => user.token = Some(token.into()),
        Some(Err(error)) if user.token.is_none() => return Err(error),
        _ => {}
    }
    if let (Some(path), None) = (user.client_certificate.take(), &user.client_certificate_data) {
        user.client_certificate_data = Some(base64(read_identity(path.as_ref())?));
    }
    if let (Some(path), None) = (user.client_key.take(), &user.client_key_data) {
        user.client_key_data = Some(base64(read_identity(path.as_ref())?).into());
    }
    Ok(())
}

fn read_token(path: &str) -> Result<String, BoxError> {
    let text = read_text(path.as_ref())?;
    Ok(tidy_token(&text).map_err(|why| format!("{path}: {why}"))?.to_owned())
}

/// Trims a token. A token that cannot be sent in a header is refused, because kube would panic on
/// it.
fn tidy_token(token: &str) -> Result<&str, &'static str> {
    match token.trim() {
        "" => Err("the token is empty"),
        token if token.contains(char::is_control) => Err("the token is not one line of text"),
        token => Ok(token),
    }
}

fn read_authorities(path: &Path) -> Result<Authorities, BoxError> {
    let blocks = pem::parse_many(read_text(path)?).unwrap_or_default().into_iter();
    let certificates = blocks.filter(|block| block.tag() == "CERTIFICATE");
    let certificates: Vec<_> = certificates.map(pem::Pem::into_contents).collect();
    if certificates.is_empty() {
        return Err(format!("{} holds no PEM certificate", path.display()).into());
    }
    Ok(certificates)
}

/// The certificates and keys in a file. Other PEM blocks, such as a certificate request, are left
/// out because kube fails on them.
fn read_identity(path: &Path) -> Result<String, BoxError> {
    let mut blocks = pem::parse_many(read_text(path)?).unwrap_or_default();
    blocks.retain(|block| block.tag() == "CERTIFICATE" || block.tag().ends_with("PRIVATE KEY"));
    if blocks.is_empty() {
        return Err(format!("{} holds no PEM certificate or key", path.display()).into());
    }
    Ok(pem::encode_many(&blocks))
}

fn read_text(path: &Path) -> Result<String, BoxError> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn base64(text: String) -> String {
    BASE64_STANDARD.encode(text)
}
