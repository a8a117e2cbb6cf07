//! Neighbours that make the most of ingress-nginx's annotations.

use std::io;

use evenkeel_e2e::manifests::{Edit, adopted, config_map, object};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::canned;
use crate::target::Target;

/// With one that backtracks, nearly all that a tenant may have on a host.
const REGEXES: usize = 500;
/// At the cost that `htpasswd -B` is usually given.
const BCRYPT: &str = "$2y$10$abcdefghijklmnopqrstuuYoA/Ig5dOcHJ1Uzls.zCgSC7r9v4W76";

pub(super) async fn apply_regexes(target: &Target) -> io::Result<()> {
    let paths =
        (0..REGEXES).map(|number| format!("/.*(a|b)*[a-z]{{3}}-{number}$")).chain([r"/(a+)+(?=b)\1c|/b".to_owned()]);
    let paths: Vec<_> = paths.collect();
    let paths: Vec<_> = paths.iter().map(|path| (&**path, "web")).collect();
    let annotations = [("use-regex", "true"), ("temporal-redirect", "/")];
    target.apply("regexes", &[adopted("noisy/regexes", target.host, &paths, &annotations), config(&[])])?;
    target.until_answered(&canned::request(target.host, "/b", 1), "302").await
}

/// Each is read to its end by every expression. The first then takes the host's plain route, and the second runs into
/// the step limit.
pub(super) fn regex_requests(host: &str) -> [(String, &'static str); 2] {
    let request = |path: String| canned::request(host, &path, 1);
    [(request(format!("/x{}", "ab".repeat(2000))), "200"), (request(format!("/{}", "a".repeat(40))), "500")]
}

pub(super) async fn apply_passwords(target: &Target) -> io::Result<()> {
    let annotations = [("auth-type", "basic"), ("auth-secret", "users")];
    let users = object("v1", "Secret", "noisy/users").with("stringData", json!({"auth": format!("ab:{BCRYPT}")}));
    let ingress = adopted("noisy/private", target.host, &[("/private", "web")], &annotations);
    target.apply("passwords", &[ingress, users, config(&[])])?;
    target.until_answered(&wrong_password(target.host), "401").await
}

/// A new one each time, so that no verdict is remembered.
pub(super) fn wrong_password(host: &str) -> String {
    // `ab:` in base64, and then six bytes of password.
    let password: String = std::iter::repeat_with(fastrand::alphanumeric).take(8).collect();
    canned::request(host, "/private", 1)
        .replace("\r\n\r\n", &format!("\r\nAuthorization: Basic YWI6{password}\r\n\r\n"))
}

pub(super) async fn apply_compression(target: &Target) -> io::Result<()> {
    let keys = [("use-gzip", "true"), ("gzip-level", "9"), ("enable-brotli", "true")];
    let paths = [("/text", "web"), ("/mark", "web")];
    let ingress =
        adopted("noisy/text", target.host, &paths, &[("configuration-snippet", "if ($uri = /mark) { return 204; }")]);
    target.apply("compression", &[ingress, config(&keys)])?;
    target.until_answered(&canned::request(target.host, "/mark", 1), "204").await
}

/// Asks for a long text in that coding, and reads the whole answer.
pub(super) async fn fetch_compressed(socket: &mut TcpStream, host: &str, coding: &str) -> io::Result<()> {
    let request =
        canned::request(host, "/text", 1).replace("\r\n\r\n", &format!("\r\nAccept-Encoding: {coding}\r\n\r\n"));
    let (response, head_length) = canned::ask_for_head(socket, &request, "200").await?;
    let head = String::from_utf8_lossy(&response[..head_length]).to_lowercase();
    if !head.contains(&format!("content-encoding: {coding}")) {
        return Err(io::Error::other(head));
    }
    read_rest(socket, response, |it| it.ends_with(b"\r\n0\r\n\r\n")).await
}

/// Checks the status of an answer, and reads its body too.
pub(super) async fn fetch(socket: &mut TcpStream, request: &str, status: &str) -> io::Result<()> {
    if status == "200" {
        return canned::fetch_small(socket, request).await;
    }
    let (response, _) = canned::ask_for_head(socket, request, status).await?;
    // The proxy's own answers end in a line of text.
    read_rest(socket, response, |it| it.ends_with(b"\n") && !it.ends_with(b"\r\n")).await
}

async fn read_rest(socket: &mut TcpStream, mut response: Vec<u8>, is_whole: fn(&[u8]) -> bool) -> io::Result<()> {
    while !is_whole(&response) {
        response.reserve(16 << 10);
        if socket.read_buf(&mut response).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// The host has a certificate, and the clients use plaintext.
fn config(keys: &[(&str, &str)]) -> serde_json::Value {
    config_map("nginx/config", &[keys, &[("ssl-redirect", "false")]].concat())
}
