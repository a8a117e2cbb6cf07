//! HAProxy's PROXY protocol, versions 1 and 2: the header in which a load balancer names the real client.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use evenkeel_config::ProxyProtocol;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX: usize = 107;
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED: usize = 16;
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
/// Room for the extensions that load balancers add. The format would allow 64 KiB.
const V2_MAX: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// With no addresses, as in a health check, those of the connection itself stand.
    Header {
        length: usize,
        addresses: Option<Addresses>,
    },
    Incomplete,
    Malformed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub source: SocketAddr,
    pub destination: SocketAddr,
}

pub fn parse(bytes: &[u8]) -> Parsed {
    let could_begin = |start: &[u8]| bytes.iter().zip(start).all(|(byte, wanted)| byte == wanted);
    let parsed = if could_begin(V1_START) {
        parse_v1(bytes)
    } else if could_begin(V2_START) {
        parse_v2(bytes)
    } else {
        None
    };
    parsed.unwrap_or(Parsed::Malformed)
}

/// Where the two addresses differ in family, both are given as IPv6.
pub fn encode(version: ProxyProtocol, Addresses { source, destination }: Addresses) -> Vec<u8> {
    let mut ips = [source, destination].map(|address| address.ip().to_canonical());
    let is_ipv4 = ips.iter().all(IpAddr::is_ipv4);
    if !is_ipv4 {
        ips = ips.map(|ip| if let IpAddr::V4(ip) = ip { ip.to_ipv6_mapped().into() } else { ip });
    }
    let (ports, [from, to]) = ([source.port(), destination.port()], ips);
    if version == ProxyProtocol::V1 {
        let family = if is_ipv4 { "TCP4" } else { "TCP6" };
        return format!("PROXY {family} {from} {to} {} {}\r\n", ports[0], ports[1]).into_bytes();
    }
    let mut header = [V2_START, if is_ipv4 { &[PROXY, 0x11, 0, 12] } else { &[PROXY, 0x21, 0, 36] }].concat();
    for ip in ips {
        match ip {
            IpAddr::V4(ip) => header.extend(ip.octets()),
            IpAddr::V6(ip) => header.extend(ip.octets()),
        }
    }
    header.extend(ports.into_iter().flat_map(u16::to_be_bytes));
    header
}

fn parse_v1(bytes: &[u8]) -> Option<Parsed> {
    let Some(end) = bytes.iter().take(V1_MAX).position(|byte| *byte == b'\n') else {
        return (bytes.len() < V1_MAX).then_some(Parsed::Incomplete);
    };
    let words: Vec<_> = str::from_utf8(bytes[..end].strip_suffix(b"\r")?).ok()?.split(' ').collect();
    let addresses = match words[1..] {
        ["UNKNOWN", ..] => None,
        [family @ ("TCP4" | "TCP6"), source, destination, source_port, destination_port] => {
            let address = |ip: &str, port: &str| {
                let ip = ip.parse::<IpAddr>().ok().filter(|ip| ip.is_ipv4() == (family == "TCP4"))?;
                Some(SocketAddr::new(ip, port.parse().ok().filter(|_| !port.starts_with('+'))?))
            };
            Some(Addresses {
                source: address(source, source_port)?,
                destination: address(destination, destination_port)?,
            })
        }
        _ => return None,
    };
    Some(Parsed::Header { length: end + 1, addresses })
}

fn parse_v2(bytes: &[u8]) -> Option<Parsed> {
    let Some(&[.., command, family, high, low]) = bytes.first_chunk::<V2_FIXED>() else {
        return Some(Parsed::Incomplete);
    };
    let length = V2_FIXED + usize::from(u16::from_be_bytes([high, low]));
    if length > V2_MAX || !matches!(command, LOCAL | PROXY) {
        return None;
    }
    let Some(body) = bytes.get(V2_FIXED..length) else { return Some(Parsed::Incomplete) };
    let addresses = match (command, family) {
        (PROXY, 0x11) => Some(binary_addresses(body, |octets| Ipv4Addr::from_octets(octets).into())?),
        (PROXY, 0x21) => Some(binary_addresses(body, |octets| Ipv6Addr::from_octets(octets).into())?),
        // Unspecified, UDP and Unix sockets say nothing of a TCP client.
        (LOCAL, _) | (_, 0x00 | 0x12 | 0x22 | 0x31 | 0x32) => None,
        _ => return None,
    };
    Some(Parsed::Header { length, addresses })
}

fn binary_addresses<const N: usize>(body: &[u8], ip: fn([u8; N]) -> IpAddr) -> Option<Addresses> {
    let (source, body) = body.split_first_chunk()?;
    let (destination, body) = body.split_first_chunk()?;
    let (source_port, body) = body.split_first_chunk()?;
    Some(Addresses {
        source: SocketAddr::new(ip(*source), u16::from_be_bytes(*source_port)),
        destination: SocketAddr::new(ip(*destination), u16::from_be_bytes(*body.first_chunk()?)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_header_that_is_written_reads_back_the_same() {
        let pairs = [
            ["192.0.2.1:1", "192.0.2.2:65535", "192.0.2.1:1"],
            ["[2001:db8::1]:2", "[2001:db8::2]:443", "[2001:db8::1]:2"],
            ["192.0.2.1:3", "[2001:db8::2]:443", "[::ffff:192.0.2.1]:3"],
        ];
        for [source, destination, read] in pairs.map(|texts| texts.map(|text| text.parse().unwrap())) {
            for version in [ProxyProtocol::V1, ProxyProtocol::V2] {
                let header = encode(version, Addresses { source, destination });
                let addresses = Some(Addresses { source: read, destination });
                assert_eq!(parse(&header), Parsed::Header { length: header.len(), addresses });
            }
        }
    }

    fn addresses() -> impl Strategy<Value = Addresses> {
        let ips = prop_oneof![
            any::<[Ipv4Addr; 2]>().prop_map(|ips| ips.map(IpAddr::from)),
            any::<[Ipv6Addr; 2]>().prop_map(|ips| ips.map(IpAddr::from)),
        ];
        (ips, any::<[u16; 2]>()).prop_map(|(ips, ports)| Addresses {
            source: (ips[0], ports[0]).into(),
            destination: (ips[1], ports[1]).into(),
        })
    }

    fn both_versions(Addresses { source, destination }: Addresses, extensions: &[u8]) -> [Vec<u8>; 2] {
        let (family, code) = if source.is_ipv4() { (4, 0x11) } else { (6, 0x21) };
        let text = format!(
            "PROXY TCP{family} {} {} {} {}\r\n",
            source.ip(),
            destination.ip(),
            source.port(),
            destination.port()
        );
        let octets = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let ports = [source.port().to_be_bytes(), destination.port().to_be_bytes()].concat();
        let body = [&octets(source), &octets(destination), &ports, extensions].concat();
        [text.into(), [V2_START, &[0x21, code], &(body.len() as u16).to_be_bytes(), &body].concat()]
    }

    proptest! {
        #[test]
        fn a_header_is_read_exactly_however_it_arrives(addresses in addresses(), extensions: Vec<u8>, after: Vec<u8>) {
            for header in both_versions(addresses, &extensions) {
                for cut in 0..header.len() {
                    prop_assert_eq!(parse(&header[..cut]), Parsed::Incomplete);
                }
                let expected = Parsed::Header { length: header.len(), addresses: Some(addresses) };
                prop_assert_eq!(parse(&[header, after.clone()].concat()), expected);
            }
        }

        #[test]
        fn a_damaged_header_never_claims_more_than_it_has(addresses in addresses(), at: prop::sample::Index, byte: u8) {
            for mut header in both_versions(addresses, &[]) {
                *at.get_mut(&mut header) = byte;
                prop_assert!(!matches!(parse(&header), Parsed::Header { length, .. } if length > header.len()), "too long");
            }
        }
    }

    #[test]
    fn health_checks_carry_no_addresses() {
        assert_eq!(parse(b"PROXY UNKNOWN\r\nGET"), Parsed::Header { length: 15, addresses: None });
        assert_eq!(parse(&[V2_START, &[0x20, 0, 0, 0]].concat()), Parsed::Header { length: 16, addresses: None });
    }

    #[test]
    fn anything_else_is_malformed() {
        for bytes in [
            b"GET / HTTP/1.1\r\n".to_vec(),
            b"PROXY TCP4 ::1 ::1 1 2\r\n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 1 65536\r\n".to_vec(),
            b"PROXY TCP4 1.1.1.1 2.2.2.2 1 2\n".to_vec(),
            [V1_START, &[b'x'; 101]].concat(),
            [V2_START, &[0x21, 0x11, 0, 2, 0, 0]].concat(),
            [V2_START, &[0x21, 0x11, 0xff, 0xff]].concat(),
            [V2_START, &[0x31, 0x11, 0, 0]].concat(),
        ] {
            assert_eq!(parse(&bytes), Parsed::Malformed, "{bytes:?}");
        }
    }
}
