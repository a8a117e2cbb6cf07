//! Follows manifest files. It looks at their metadata a few times a second, which unlike inotify sees a swapped
//! symlink, a replaced directory and a network filesystem alike.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::manifests::{self, Objects};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const MAX_FILE: u64 = 64 << 20;

/// Enough of each file's metadata to tell that it has changed; or why a path cannot be looked at.
type Survey = Result<BTreeMap<PathBuf, (u64, u64, i64, i64)>, String>;

pub(super) struct Files {
    roots: Vec<PathBuf>,
    loaded: Survey,
    last_look: Survey,
    /// The last good contents of each.
    contents: BTreeMap<PathBuf, Objects>,
}

impl Files {
    pub(super) fn open(roots: Vec<PathBuf>) -> Result<Self> {
        let found = survey(&roots).map_err(anyhow::Error::msg)?;
        ensure!(!found.is_empty(), "there is no .yaml, .yml or .json file in {roots:?}");
        let contents =
            found.keys().map(|path| Ok((path.clone(), read(path)?.unwrap_or_default()))).collect::<Result<_>>()?;
        Ok(Self { roots, loaded: Ok(found.clone()), last_look: Ok(found), contents })
    }

    pub(super) fn objects(&self) -> Objects {
        self.contents.values().flatten().map(|(id, object)| (id.clone(), object.clone())).collect()
    }

    /// Waits until the files have changed and then held still, and reads them. Safe to cancel.
    pub(super) async fn changed(&mut self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let look = survey(&self.roots);
            if std::mem::replace(&mut self.last_look, look.clone()) != look || look == self.loaded {
                continue;
            }
            let before = std::mem::replace(&mut self.loaded, look.clone()).unwrap_or_default();
            let found = match look {
                Ok(found) => found,
                Err(error) => {
                    tracing::error!("{error}; keeping the last good configuration");
                    continue;
                }
            };
            self.contents.retain(|path, _| found.contains_key(path));
            for path in found.keys().filter(|path| before.get(*path) != found.get(*path)) {
                // An editor that has emptied a file may be about to fill it.
                match read(path).and_then(|objects| objects.with_context(|| format!("{path:?} is empty"))) {
                    Ok(objects) => drop(self.contents.insert(path.clone(), objects)),
                    Err(error) => tracing::error!("{error:#}; keeping its last good contents"),
                }
            }
            return;
        }
    }
}

/// `None` for a file of no bytes.
fn read(path: &Path) -> Result<Option<Objects>> {
    let parse = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE, "the file is over {} MiB", MAX_FILE >> 20);
        (!bytes.is_empty()).then(|| manifests::parse(&bytes)).transpose()
    };
    parse().with_context(|| format!("{path:?}"))
}

fn survey(roots: &[PathBuf]) -> Survey {
    let mut found = BTreeMap::new();
    for root in roots {
        for path in files_at(root).map_err(|error| format!("{root:?}: {error}"))? {
            let metadata = fs::metadata(&path).map_err(|error| format!("{path:?}: {error}"))?;
            // A pipe can be read only once.
            let version = (metadata.ino(), metadata.size(), metadata.ctime(), metadata.ctime_nsec());
            found.insert(path, if metadata.is_file() { version } else { Default::default() });
        }
    }
    Ok(found)
}

/// Like kubectl, it does not descend into subdirectories. Hidden files are editors' scratch.
fn files_at(root: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !root.is_dir() {
        return Ok(vec![root.to_owned()]);
    }
    let mut paths = fs::read_dir(root)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|extension| ["yaml", "yml", "json"].iter().any(|known| extension == *known))
            && !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            && !path.is_dir()
    });
    Ok(paths)
}
