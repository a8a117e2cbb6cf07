//! The password hashes that `htpasswd` and `openssl passwd` write.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

/// Some hashes take time by the square of it.
pub const MAX_PASSWORD: usize = 512;
/// Each takes about a second.
const MAX_BCRYPT_COST: u32 = 14;
const MAX_ROUNDS: u32 = 1_000_000;
const APR1: &str = "$apr1$";
const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

/// Whether it is of a known kind, and can be checked in bounded time.
pub fn is_usable(hash: &str) -> bool {
    let is_at_most = |digits: &str, most: u32| digits.parse().is_ok_and(|number: u32| number <= most);
    let is_short = hash.is_ascii() && hash.len() <= MAX_PASSWORD;
    is_short
        && match hash.split('$').collect::<Vec<_>>()[..] {
            _ if ["{SHA}", "{SSHA}", "{PLAIN}"].iter().any(|kind| hash.starts_with(kind)) => true,
            ["", "apr1" | "1" | "5" | "6", _salt, _sum] => true,
            ["", "5" | "6", rounds, _, _] => {
                rounds.strip_prefix("rounds=").is_some_and(|it| is_at_most(it, MAX_ROUNDS))
            }
            ["", "2a" | "2b" | "2y", cost, rest] => is_at_most(cost, MAX_BCRYPT_COST) && rest.len() == 53,
            [des] => des.len() == 13 && des.bytes().all(|byte| DIGITS.contains(&byte)),
            _ => false,
        }
}

/// It is slow on purpose.
pub fn verify(password: &[u8], hash: &str) -> bool {
    let is_equal = |one: &[u8], other: &[u8]| verify_slices_are_equal(one, other).is_ok();
    // Several kinds would stop reading at a NUL.
    if password.len() > MAX_PASSWORD || password.contains(&0) || !is_usable(hash) {
        false
    } else if let Some(plain) = hash.strip_prefix("{PLAIN}") {
        is_equal(plain.as_bytes(), password)
    } else if let Some(encoded) = hash.strip_prefix("{SHA}").or(hash.strip_prefix("{SSHA}")) {
        let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        let Some((sum, salt)) = decoded.split_at_checked(SHA1_FOR_LEGACY_USE_ONLY.output_len) else { return false };
        is_equal(sum, digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat()).as_ref())
    } else if let Some((salt, sum)) = hash.strip_prefix(APR1).and_then(|rest| rest.split_once('$')) {
        is_equal(sum.as_bytes(), &apr1(password, salt.as_bytes()))
    } else {
        pwhash::unix::verify(password, hash)
    }
}

/// Apache's form of MD5-crypt, which libraries of the usual form cannot make.
fn apr1(password: &[u8], salt: &[u8]) -> Vec<u8> {
    let mixed = Md5::digest([password, salt, password].concat());
    let mut seed = [password, APR1.as_bytes(), salt].concat();
    seed.extend(mixed.iter().cycle().take(password.len()));
    let bits = (0..usize::BITS - password.len().leading_zeros()).map(|bit| password.len() >> bit & 1);
    seed.extend(bits.map(|bit| if bit == 1 { 0 } else { password[0] }));
    let mut sum = Md5::digest(seed);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let unless_multiple_of = |number: u32, part| if round % number == 0 { &[][..] } else { part };
        sum = Md5::digest([first, unless_multiple_of(3, salt), unless_multiple_of(7, password), last].concat());
    }
    let mut text = Vec::new();
    for places in [&[0, 6, 12][..], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]] {
        let value = places.iter().fold(0, |value, place| value << 8 | usize::from(sum[*place]));
        text.extend((0..=places.len()).map(|digit| DIGITS[value >> (6 * digit) & 63]));
    }
    text
}
