//! Manifest files: finding them, reading them, and following their changes.

pub(crate) mod files;
pub(crate) mod sources;
pub(crate) mod unserved;
mod yaml;

use anyhow::{Context, Result, ensure};
use evenkeel_compiler::decode::{Manifest, Objects, Unreadable, unknown_fields};

pub(crate) use self::yaml::{Document, documents, to_yaml};

/// An error means that it is not even known which objects the file holds. What would be passed over is logged.
pub(crate) fn parse(bytes: &[u8]) -> Result<Objects> {
    let mut objects = Objects::new();
    for document in documents(bytes)? {
        let number = document.number;
        for key in &document.repeated_keys {
            tracing::warn!("document {number}: {key:?} is given twice, and only the last counts");
        }
        for manifest in of_document(document).with_context(|| format!("document {number}"))? {
            let object = manifest.decode();
            for field in unknown_fields(manifest.id.kind, &manifest.value)
                .iter()
                .filter(|_| object.is_ok() && !manifest.is_incidental())
            {
                tracing::warn!("{}: {}", manifest.id, field.to_string().escape_debug());
            }
            // As with kubectl, the last one wins.
            objects.insert(manifest.id, object);
        }
    }
    Ok(objects)
}

pub(crate) fn of_document(document: Document) -> Result<Vec<Manifest>> {
    let is_repeated = |key: &str| document.repeated_keys.iter().any(|repeated| repeated == key);
    ensure!(
        !(is_repeated("apiVersion") && is_repeated("kind")),
        Unreadable::new("apiVersion and kind are given twice", "put a line with --- between the objects")
    );
    Manifest::all_in(document.value)
}
