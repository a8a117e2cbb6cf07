//! The directory in which a node's proxies find each other.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "on the control thread")]

use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::{Context as _, Result};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{UnixListener, UnixStream};

use super::link::Link;
use crate::control::sleep;

const EXTENSION: &str = "sock";

/// Locked, so that of two proxies that start together one finds the other.
pub(super) struct Directory {
    path: PathBuf,
    _lock: File,
}

/// This proxy's own socket.
pub(super) struct HandoverListener {
    path: PathBuf,
    listener: UnixListener,
}

/// Gives a directory to one user alone. The kubelet creates a hostPath for root, so root must run this first.
pub fn make_private(path: &Path, user: u32) -> Result<()> {
    let make = || {
        let found = fs::metadata(path)?;
        if (found.uid(), found.mode() & 0o7777) != (user, 0o700) {
            // Only its owner may change its mode, without a further capability.
            chown(path, Some(rustix::process::geteuid().as_raw()), None)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
            chown(path, Some(user), Some(user))?;
        }
        std::io::Result::Ok(())
    };
    make().with_context(|| format!("cannot give {} to user {user}", path.display()))
}

/// If it is the one that holds the ports, they then cannot be bound, and the start fails with that.
pub(super) fn warn_of_silence(socket: &Path) {
    tracing::warn!(socket = %socket.display(), "another proxy on this node does not answer; going on without it");
}

fn packet_socket() -> std::io::Result<Socket> {
    Socket::new(Domain::UNIX, Type::SEQPACKET.nonblocking(), None)
}

impl Directory {
    pub(super) async fn lock(path: &Path) -> Result<Self> {
        let lock = File::open(path)?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), _lock: lock }),
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(10)).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
    }

    /// Clears away the sockets of proxies that were killed.
    pub(super) fn call_all(&self) -> Result<Vec<(PathBuf, Link)>> {
        let mut links = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let Some(path) = Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == EXTENSION))
            else {
                continue;
            };
            let socket = packet_socket()?;
            match socket.connect(&SockAddr::unix(&path)?) {
                Ok(()) => {
                    let link =
                        Link::new(UnixStream::from_std(socket.into())?).with_context(|| path.display().to_string())?;
                    links.push((path, link));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => warn_of_silence(&path),
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                    drop(fs::remove_file(path))
                }
                Err(error) => return Err(error).with_context(|| format!("cannot call {}", path.display())),
            }
        }
        Ok(links)
    }

    pub(super) fn listen(self) -> Result<HandoverListener> {
        let (path, listener) = (self.path.join(format!("{:016x}.{EXTENSION}", fastrand::u64(..))), packet_socket()?);
        listener.bind(&SockAddr::unix(&path)?)?;
        listener.listen(16)?;
        Ok(HandoverListener { path, listener: UnixListener::from_std(listener.into())? })
    }
}

impl HandoverListener {
    pub(super) fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<Link> {
        loop {
            // After an error such as a lack of descriptors, trying again at once would spin.
            let Ok((socket, _)) = ready!(self.listener.poll_accept(cx)) else { return Poll::Pending };
            match Link::new(socket) {
                Ok(link) => return Poll::Ready(link),
                Err(error) => tracing::warn!("turned away a caller on the handover socket: {error:#}"),
            }
        }
    }
}

impl Drop for HandoverListener {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
