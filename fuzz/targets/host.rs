//! A canonical host is the start of what was sent, is its own canonical form, and is safe in a URL.
#![no_main]

use evenkeel_config::host::canonical;

libfuzzer_sys::fuzz_target!(|authority: &str| {
    let host = canonical(authority);
    assert_eq!(host, canonical(&authority.to_ascii_uppercase()));
    let Some(host) = host else { return };
    assert!(authority.to_ascii_lowercase().starts_with(&*host));
    for spelling in [host.to_string(), format!("{host}:443")] {
        assert_eq!(canonical(&spelling).as_ref(), Some(&host));
    }
    assert_eq!(format!("https://{host}/").parse::<http::Uri>().unwrap().host(), Some(&*host));
});
