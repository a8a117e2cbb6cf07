//! The only use of serde_yaml, which is no longer maintained. It reads local files, and nothing from the network.

use std::cell::{Cell, RefCell};
use std::fmt;

use anyhow::{Result, anyhow, ensure};
use evenkeel_compiler::decode::Unreadable;
use serde::de::{self, DeserializeSeed, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor};
use serde_json::{Map, Value};

/// What aliases may add to twice a file's size. serde_yaml's own limit counts aliases, however large each one is.
const ALIAS_ROOM: usize = 4 << 20;
/// What a value counts for, besides its text.
const VALUE_SIZE: usize = 4;
/// serde_yaml refuses far less, but only after a scan whose time grows with the square of the depth.
const MAX_OPEN_BRACKETS: usize = 10_000;
const TOO_LARGE: &str = "aliases expand the file past twice its size plus 4 MiB";

pub(crate) fn to_yaml(value: &Value) -> Result<String> {
    Ok(serde_yaml::to_string(value)?)
}

pub(crate) struct Document {
    /// From 1, with the empty ones counted.
    pub(crate) number: usize,
    pub(crate) value: Value,
    /// Keys that one mapping has twice. As with kubectl, the last one wins.
    pub(crate) repeated_keys: Vec<String>,
}

/// The documents of a YAML or JSON file, in UTF-8 or, with a byte-order mark, UTF-16. Empty ones are left out.
pub(crate) fn documents(bytes: &[u8]) -> Result<Vec<Document>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        Unreadable::new("the file is not UTF-8, nor UTF-16 with a byte-order mark", "save it as UTF-8")
    );
    // Files that were joined end to end each bring their own mark.
    let text = text.replace("\n\u{feff}", "\n");
    let reader = Reader { room: Cell::new(2 * text.len() + ALIAS_ROOM), repeated_keys: RefCell::default() };
    let mut documents = Vec::new();
    let mut add = |value| {
        documents.push(Document { number: documents.len() + 1, value, repeated_keys: reader.repeated_keys.take() });
    };
    // JSON is almost a subset of YAML, but for some escapes, long keys and values that follow one another.
    if let Ok(count) = count_json_values(&text) {
        let mut json = serde_json::Deserializer::from_str(&text);
        for _ in 0..count {
            add(reader.deserialize(&mut json)?);
        }
    } else {
        ensure!(
            open_brackets(&text) <= MAX_OPEN_BRACKETS,
            Unreadable::new("brackets are nested too deeply", "close them")
        );
        for document in serde_yaml::Deserializer::from_str(&text) {
            add(reader.deserialize(document).map_err(|error| match error.to_string() {
                words if words.contains(TOO_LARGE) || words.contains("repetition limit") => {
                    anyhow!(Unreadable::new(TOO_LARGE, "write the values out, or use fewer"))
                }
                words if words.contains("cannot start any token") => {
                    anyhow!(Unreadable::new(
                        words,
                        "indent with spaces, not tabs, and quote text that begins with ` or @"
                    ))
                }
                words => anyhow!(words),
            })?);
        }
    }
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// The most at any one point.
fn open_brackets(text: &str) -> usize {
    let depths = text.bytes().scan(0_usize, |depth, byte| {
        *depth = (*depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

fn count_json_values(text: &str) -> serde_json::Result<usize> {
    serde_json::Deserializer::from_str(text)
        .into_iter::<IgnoredAny>()
        .try_fold(0, |count, value| value.map(|_| count + 1))
}

/// Builds the JSON that kubectl would send, and stops when it has grown too large.
struct Reader {
    room: Cell<usize>,
    repeated_keys: RefCell<Vec<String>>,
}

impl Reader {
    fn spend<E: de::Error>(&self, size: usize) -> Result<(), E> {
        self.room.set(self.room.get().checked_sub(size).ok_or_else(|| E::custom(TOO_LARGE))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &Reader {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(VALUE_SIZE)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Reader {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Value, E> {
        self.visit_f64(value as f64)
    }

    /// Helm writes a million as `1e+06`.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        match value as i64 {
            _ if !value.is_finite() => Err(E::invalid_value(de::Unexpected::Float(value), &self)),
            whole if whole as f64 == value => Ok(whole.into()),
            _ => Ok(value.into()),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut fields, mut merged) = (Map::new(), Vec::new());
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            match (key, value) {
                (key, Value::Array(sources)) if key == "<<" => merged.extend(sources),
                (key, source) if key == "<<" => merged.push(source),
                (key, value) => {
                    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                    if fields.insert(key.clone(), value).is_some() {
                        self.repeated_keys.borrow_mut().push(key);
                    }
                }
            }
        }
        for source in merged {
            let Value::Object(source) = source else {
                return Err(de::Error::custom("<< must be given a mapping, or a list of mappings"));
            };
            for (key, value) in source {
                fields.entry(key).or_insert(value);
            }
        }
        Ok(fields.into())
    }

    /// A value with a tag, which kubectl passes over.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        tagged.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mappings_own_keys_beat_merged_ones_and_an_earlier_source_beats_a_later_one() {
        let text = "a: &a {x: 1, y: 1, z: 1}\nb: &b {<<: *a, y: 2}\nc: {x: 3, <<: [*b, {y: 4, w: !tag 1e+06}], 80: ~}";
        let [document] = &documents(text.as_bytes()).unwrap()[..] else { panic!("one document") };
        assert_eq!(document.value["c"], json!({"x": 3, "y": 2, "z": 1, "w": 1_000_000, "80": null}));
        assert!(document.repeated_keys.is_empty());
    }
}
