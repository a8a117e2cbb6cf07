//! The only use of serde_yaml, which is no longer maintained. It reads local files, and nothing from the network.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

/// The documents of a YAML or JSON file, in UTF-8 or, with a byte-order mark, UTF-16. Empty ones are left out.
pub(crate) fn documents(bytes: &[u8]) -> Result<Vec<Value>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed, "the file is not UTF-8, nor UTF-16 with a byte-order mark");
    // JSON is almost a subset of YAML, but for some escapes, long keys and values that follow one another.
    if let Ok(values) = serde_json::Deserializer::from_str(&text).into_iter().collect() {
        return Ok(values);
    }
    let mut documents = Vec::new();
    for (index, document) in serde_yaml::Deserializer::from_str(&text).enumerate() {
        let mut value = serde_yaml::Value::deserialize(document)?;
        value.apply_merge().with_context(|| format!("document {}", index + 1))?;
        if !value.is_null() {
            documents.push(serde_json::to_value(value).with_context(|| format!("document {}", index + 1))?);
        }
    }
    Ok(documents)
}
