//! The operator's own certificate. The chart makes an empty Secret and ConfigMap, so that it renders the same each
//! time and the operator needs rights on only those two. The key goes in the first; proxies mount the second.

use std::sync::Arc;

use anyhow::{Context, Result};
use evenkeel_config::stream::OPERATOR_SERVER_NAME;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio_rustls::TlsAcceptor;

use super::{Arguments, FIELD_MANAGER, call};

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";

/// Loads the stored pair, or makes and stores one, and sees to it that the proxies have its certificate.
pub(super) async fn establish(client: &Client, arguments: &Arguments) -> Result<TlsAcceptor> {
    let name = arguments.operator_name();
    let secrets = Api::<Secret>::namespaced(client.clone(), &arguments.namespace);
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &arguments.namespace);
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };

    let mut stored = call(secrets.get(&name)).await?.data.unwrap_or_default();
    let mut text = |field| String::from_utf8(stored.remove(field).unwrap_or_default().0).unwrap_or_default();
    let (mut certificate, mut key) = (text(CERTIFICATE), text(KEY));
    if acceptor(&certificate, &key).is_err() {
        let made = rcgen::generate_simple_self_signed([OPERATOR_SERVER_NAME.to_owned()])?;
        (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        call(secrets.patch(&name, &params, &Patch::Merge(json!({"stringData": {CERTIFICATE: certificate, KEY: key}}))))
            .await?;
        tracing::info!("made a new certificate");
    }
    if call(config_maps.get(&name)).await?.data.unwrap_or_default().get(CERTIFICATE) != Some(&certificate) {
        call(config_maps.patch(&name, &params, &Patch::Merge(json!({"data": {CERTIFICATE: certificate}})))).await?;
    }
    acceptor(&certificate, &key)
}

fn acceptor(certificate: &str, key: &str) -> Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_slice(certificate.as_bytes())?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("the key cannot be read")?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(vec![certificate], key)?).into())
}
