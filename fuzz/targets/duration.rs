//! The parser accepts just what the schema's pattern does, and adds the parts up.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use self::duration::{Resolution, Timeout};

#[path = "../../crds/src/duration.rs"]
mod duration;

static WHOLE: LazyLock<Regex> = LazyLock::new(|| Regex::new("^([0-9]{1,5}(h|m|s|ms)){1,4}$").unwrap());
static PART: LazyLock<Regex> = LazyLock::new(|| Regex::new("([0-9]+)([a-z]+)").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let expected = WHOLE.is_match(text).then(|| {
        let parts = PART.captures_iter(text).map(|part| {
            let unit = match &part[2] {
                "h" => 3_600_000,
                "m" => 60_000,
                "s" => 1000,
                _ => 1,
            };
            Duration::from_millis(part[1].parse::<u64>().unwrap() * unit)
        });
        parts.sum::<Duration>()
    });
    assert_eq!(Timeout::try_from(text.to_owned()).ok().map(|timeout| timeout.get()), expected);
    let in_range = expected.filter(|duration| (1..=1000).contains(&duration.as_millis()));
    assert_eq!(Resolution::try_from(text.to_owned()).ok().map(|resolution| resolution.get()), in_range);
});
