//! The parts of a certificate that webpki does not give out, or not for X.509 version 1 (RFC 5280 4.1).

use yasna::models::ObjectIdentifier;
use yasna::tags::TAG_UTCTIME;
use yasna::{ASN1Result, BERReader, Tag};

const COMMON_NAME: [u64; 4] = [2, 5, 4, 3];

pub(crate) struct Certificate<'a> {
    pub(crate) contents: Contents,
    /// The bytes of `contents`, which `signature` is over.
    pub(crate) signed: &'a [u8],
    pub(crate) signature: Vec<u8>,
}

/// `serial_number`, `algorithm` and `issuer` are without their outer tag and length, as webpki has them.
pub(crate) struct Contents {
    pub(crate) is_version_1: bool,
    pub(crate) serial_number: Vec<u8>,
    pub(crate) algorithm: Vec<u8>,
    pub(crate) issuer: Vec<u8>,
    /// In seconds since 1970.
    pub(crate) not_before: i64,
    pub(crate) not_after: i64,
    /// The subject's last, which is its most specific.
    pub(crate) common_name: Option<String>,
}

impl<'a> Certificate<'a> {
    pub(crate) fn parse(der: &'a [u8]) -> ASN1Result<Self> {
        yasna::parse_der(der, |reader| {
            reader.read_sequence(|parts| {
                let (contents, signed) = parts.next().read_with_buffer(read_contents)?;
                let _algorithm_again = parts.next().read_der()?;
                let (signature, _bits) = parts.next().read_bitvec_bytes()?;
                Ok(Self { contents, signed, signature })
            })
        })
    }
}

fn read_contents(reader: BERReader<'_, '_>) -> ASN1Result<Contents> {
    reader.read_sequence(|parts| {
        let version = parts.read_optional(|part| part.read_tagged(Tag::context(0), |version| version.read_u8()))?;
        let serial_number = parts.next().read_tagged_der()?.value().to_vec();
        let algorithm = parts.next().read_tagged_der()?.value().to_vec();
        let issuer = parts.next().read_tagged_der()?.value().to_vec();
        let (not_before, not_after) =
            parts.next().read_sequence(|times| Ok((read_time(times.next())?, read_time(times.next())?)))?;
        let common_name = read_common_name(parts.next())?;
        let _public_key = parts.next().read_der()?;
        // Version 1 ends here, so none of its extensions can be overlooked.
        let _extensions = version.map(|_| parts.read_optional(|part| part.read_der())).transpose()?;
        Ok(Contents {
            is_version_1: version.is_none(),
            serial_number,
            algorithm,
            issuer,
            not_before,
            not_after,
            common_name,
        })
    })
}

fn read_time(reader: BERReader<'_, '_>) -> ASN1Result<i64> {
    if reader.lookahead_tag()? == TAG_UTCTIME {
        Ok(reader.read_utctime()?.datetime().unix_timestamp())
    } else {
        Ok(reader.read_generalized_time()?.datetime().unix_timestamp())
    }
}

fn read_common_name(reader: BERReader<'_, '_>) -> ASN1Result<Option<String>> {
    let (wanted, mut found) = (ObjectIdentifier::from_slice(&COMMON_NAME), None);
    reader.read_sequence_of(|set| {
        set.read_set_of(|attribute| {
            attribute.read_sequence(|parts| {
                let kind = parts.next().read_oid()?;
                let value = parts.next().read_tagged_der()?;
                if kind == wanted {
                    found = String::from_utf8(value.value().to_vec()).ok();
                }
                Ok(())
            })
        })
    })?;
    Ok(found)
}
