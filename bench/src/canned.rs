//! Origins and clients that parse next to nothing, so that together they cost less than the proxy between them.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::http2;

pub(crate) const SMALL: usize = 1 << 10;
pub(crate) const MEBIBYTE: usize = 1 << 20;
pub(crate) const BULK: usize = 16 << 20;

static SMALL_RESPONSE: LazyLock<String> = LazyLock::new(|| head(SMALL) + &"x".repeat(SMALL));
static CACHEABLE_RESPONSE: LazyLock<String> =
    LazyLock::new(|| SMALL_RESPONSE.replacen("\r\n", "\r\nCache-Control: max-age=3600\r\n", 1));
/// Half a MiB of numbers, which take some work to compress.
static TEXT_RESPONSE: LazyLock<String> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(0);
    let text: String = (0..MEBIBYTE / 16).map(|_| format!("{:07} ", random.u32(..5000) * 1999)).collect();
    head(text.len()) + &text
});
/// Zeros that are sent without being copied.
static BULK_BODY: LazyLock<File> = LazyLock::new(|| {
    let file = tempfile::tempfile().expect("a temporary file");
    file.set_len(BULK as u64).expect("a sparse file");
    file
});

fn head(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n")
}

pub(crate) fn request(host: &str, path: &str, headers: usize) -> String {
    let filler: String = (1..headers).map(|index| format!("X-Field-{index}: some-value-{index}\r\n")).collect();
    format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{filler}\r\n")
}

/// Serves on the current runtime, for as long as that lives.
pub(crate) async fn serve(listener: std::net::TcpListener) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::spawn(answer(listener.accept().await?.0));
    }
}

pub(crate) fn listener() -> io::Result<std::net::TcpListener> {
    listen(TcpSocket::new_v4()?, Ipv4Addr::LOCALHOST)
}

pub(crate) fn listener_on_every_loopback_address() -> io::Result<std::net::TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.bind_device(Some(b"lo"))?;
    listen(socket, Ipv4Addr::UNSPECIFIED)
}

fn listen(socket: TcpSocket, address: Ipv4Addr) -> io::Result<std::net::TcpListener> {
    socket.set_nodelay(true)?;
    socket.set_send_buffer_size(256 << 10)?;
    socket.bind(SocketAddr::from((address, 0)))?;
    socket.listen(65_535)?.into_std()
}

async fn answer(mut socket: TcpStream) -> io::Result<()> {
    let mut request = Vec::with_capacity(2048);
    while socket.read_buf(&mut request).await? > 0 {
        if request.starts_with(http2::PREFACE) {
            return http2::answer_calls(socket, request).await;
        }
        if !request.ends_with(b"\r\n\r\n") {
            continue;
        }
        match request.get(4..9) {
            Some(b"/hang") => {}
            Some(b"/keep") => socket.write_all(object(&request).ok_or(ErrorKind::InvalidData)?.as_bytes()).await?,
            Some(b"/miss") => socket.write_all(CACHEABLE_RESPONSE.as_bytes()).await?,
            Some(b"/text") => socket.write_all(TEXT_RESPONSE.as_bytes()).await?,
            Some(b"/bulk") => send_bulk(&mut socket, BULK).await?,
            Some(b"/mebi") => send_bulk(&mut socket, MEBIBYTE).await?,
            Some(b"/chat") => return listen_to_messages(socket).await,
            _ => socket.write_all(SMALL_RESPONSE.as_bytes()).await?,
        }
        request.clear();
    }
    Ok(())
}

/// From 4 to 60 KB, and one in fifty 200 KB.
pub(crate) fn object_length(object: usize) -> usize {
    if object % 50 == 49 { 200_000 } else { 4000 + object * 7919 % 56_000 }
}

/// Finds the mark with which a cacheable object's body begins.
pub(crate) fn object_in(bytes: &[u8]) -> Option<usize> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(2048)]).split_once("object=")?.1.split_once(';')?.0.parse().ok()
}

fn object(request: &[u8]) -> Option<String> {
    let object = str::from_utf8(request).ok()?.strip_prefix("GET /keep/")?.split_once(' ')?.0.parse().ok()?;
    let (length, mark) = (object_length(object), format!("object={object};"));
    let filler = "x".repeat(length - mark.len());
    Some(format!("HTTP/1.1 200 OK\r\nCache-Control: max-age=3600\r\nContent-Length: {length}\r\n\r\n{mark}{filler}"))
}

async fn send_bulk(socket: &mut TcpStream, length: usize) -> io::Result<()> {
    socket.write_all(head(length).as_bytes()).await?;
    let mut sent = 0;
    while sent < length as u64 {
        let left = length - sent as usize;
        let send = || Ok(rustix::fs::sendfile(&*socket, &*BULK_BODY, Some(&mut sent), left)?);
        socket.async_io(Interest::WRITABLE, send).await?;
    }
    Ok(())
}

/// It reads seldom and in bulk, so the proxy has two system calls for each of the client's one.
async fn listen_to_messages(mut socket: TcpStream) -> io::Result<()> {
    // The answer to the key in RFC 6455's example.
    let accept = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
    let switch =
        format!("HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n{accept}\r\n\r\n");
    socket.write_all(switch.as_bytes()).await?;
    loop {
        discard(&socket, usize::MAX).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Drops up to `most` bytes without copying them.
pub(crate) async fn discard(socket: &TcpStream, most: usize) -> io::Result<usize> {
    thread_local!(static NOWHERE: RefCell<Vec<u8>> = RefCell::new(vec![0; 1 << 20]));
    let drop_some =
        || NOWHERE.with_borrow_mut(|nowhere| Ok(recv(socket, &mut nowhere[..most.min(1 << 20)], RecvFlags::TRUNC)?.1));
    let dropped = socket.async_io(Interest::READABLE, drop_some).await?;
    if dropped == 0 { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(dropped) }
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    // Otherwise connections in TIME_WAIT would use up the ports.
    socket.set_zero_linger()?;
    Ok(socket)
}

/// Resets the connection, and makes a new one with the same socket. That costs the client much less than a new socket.
pub(crate) fn reconnect(socket: &TcpStream, address: SocketAddr) -> io::Result<()> {
    rustix::net::connect_unspec(socket)?;
    match rustix::net::connect(socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Sends a request and checks its status. Returns how much of the body came along with the head.
pub(crate) async fn ask(
    socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    request: &str,
    status: &str,
) -> io::Result<usize> {
    let (response, head_length) = ask_for_head(socket, request, status).await?;
    Ok(response.len() - head_length)
}

/// As [`ask`], but returns what has come, and how much of that is the head.
pub(crate) async fn ask_for_head(
    socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    request: &str,
    status: &str,
) -> io::Result<(Vec<u8>, usize)> {
    socket.write_all(request.as_bytes()).await?;
    let mut response = Vec::with_capacity(2048);
    while socket.read_buf(&mut response).await? > 0 {
        if let Some(end) = response.windows(4).position(|bytes| bytes == b"\r\n\r\n") {
            if response.get(9..12) != Some(status.as_bytes()) {
                return Err(io::Error::other(String::from_utf8_lossy(&response[..end]).into_owned()));
            }
            return Ok((response, end + 4));
        }
    }
    Err(ErrorKind::UnexpectedEof.into())
}

/// Returns when the head came.
pub(crate) async fn fetch(socket: &mut TcpStream, request: &str, length: usize) -> io::Result<Instant> {
    let (mut arrived, first_byte) = (ask(socket, request, "200").await?, Instant::now());
    while arrived < length {
        arrived += discard(socket, length - arrived).await?;
    }
    Ok(first_byte)
}

pub(crate) async fn fetch_small(
    socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    request: &str,
) -> io::Result<()> {
    fetch_and_read(socket, request, SMALL).await
}

pub(crate) async fn fetch_and_read(
    socket: &mut (impl AsyncReadExt + AsyncWriteExt + Unpin),
    request: &str,
    length: usize,
) -> io::Result<()> {
    let arrived = ask(socket, request, "200").await?;
    if arrived < length {
        socket.read_exact(&mut vec![0; length - arrived]).await?;
    }
    Ok(())
}
