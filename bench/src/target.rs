//! A proxy as a tenant sees it.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_e2e::certificates::handshake;
use evenkeel_e2e::manifests;
use rustls::ClientConfig;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};

use crate::canned::{ask, connect};

const GIVE_UP: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) host: &'static str,
    pub(crate) http: SocketAddr,
    pub(crate) https: SocketAddr,
    /// For TCP and UDP.
    pub(crate) relay: SocketAddr,
    pub(crate) tls: Arc<ClientConfig>,
    /// A directory that Evenkeel follows, and its peers do not.
    pub(crate) manifests: PathBuf,
}

impl Target {
    pub(crate) async fn connect_securely(&self) -> io::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
        handshake(self.tls.clone(), connect(self.https).await?, self.host).await
    }

    /// Replaces the objects that were last applied under this name.
    pub(crate) fn apply(&self, name: &str, objects: &[Value]) -> io::Result<()> {
        let unfinished = self.manifests.join(".unfinished");
        std::fs::write(&unfinished, manifests::list(objects))?;
        std::fs::rename(unfinished, self.manifests.join(format!("{name}.json")))
    }

    pub(crate) async fn until_answered(&self, request: &str, status: &str) -> io::Result<()> {
        let keep_asking = async {
            while ask(&mut connect(self.http).await?, request, status).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
            Ok(())
        };
        timeout(GIVE_UP, keep_asking).await?
    }
}
