//! The last configuration, kept in a file so that a restarted container can serve without the operator.
//!
//! It holds private keys, so it belongs on memory-backed storage. Each line is a message of the operator's stream:
//! a whole configuration first, then updates. What follows the last commit was torn by a crash, and is left out.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "on the control thread, and on no disk")]

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use evenkeel_config::stream::FromOperator;
use evenkeel_config::{Change, Config};

use super::apply_keeping_good_keys;

/// Updates may take this much room, or as much as the whole configuration does, before the file is written afresh.
const MIN_GROWTH: u64 = 256 << 10;

pub(super) struct Journal {
    path: PathBuf,
    /// With the length at which it is written afresh.
    file: Option<(File, u64)>,
}

impl Journal {
    pub(super) fn new(path: PathBuf) -> Self {
        Self { path, file: None }
    }

    pub(super) fn load(&self) -> Option<Config> {
        let (mut config, mut update) = (None, Vec::new());
        for line in BufReader::new(File::open(&self.path).ok()?).lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(FromOperator::Change(change)) => update.push(change),
                Ok(FromOperator::Commit { .. }) => {
                    let config = config.get_or_insert_default();
                    update.drain(..).for_each(|change| _ = apply_keeping_good_keys(config, &change));
                }
                _ => break,
            }
        }
        config
    }

    /// `update` has led to `config`; `None` if there is no telling from what.
    pub(super) fn record(&mut self, update: Option<&[Change]>, config: &Config, revision: u64) {
        let outcome = match (self.file.take(), update) {
            (Some((file, limit)), Some(update)) if file.metadata().is_ok_and(|file| file.len() < limit) => {
                append(&file, update, revision).map(|()| (file, limit))
            }
            _ => self.rewrite(config, revision),
        };
        self.file = outcome
            .inspect_err(|error| {
                // To resume from an older one would break the promise of the Programmed condition.
                let _ = fs::remove_file(&self.path);
                tracing::warn!(%error, path = %self.path.display(), "cannot keep the configuration for a restart");
            })
            .ok();
    }

    fn rewrite(&self, config: &Config, revision: u64) -> io::Result<(File, u64)> {
        let draft = self.path.with_extension("draft");
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        append(&file, &Config::default().changes_to(config), revision)?;
        fs::rename(&draft, &self.path)?;
        let length = file.metadata()?.len();
        Ok((file, length + length.max(MIN_GROWTH)))
    }
}

fn append(file: &File, changes: &[Change], revision: u64) -> io::Result<()> {
    let mut output = BufWriter::new(file);
    for message in changes.iter().cloned().map(FromOperator::Change).chain([FromOperator::Commit { revision }]) {
        serde_json::to_writer(&mut output, &message)?;
        output.write_all(b"\n")?;
    }
    output.flush()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use evenkeel_config::{KeyPair, Tenant};

    use super::*;

    #[test]
    fn the_file_stays_bounded_and_a_torn_update_is_left_out_whole() {
        let directory = tempfile::tempdir().unwrap();
        let (mut journal, mut config) = (Journal::new(directory.path().join("config")), Config::default());
        assert_eq!(journal.load(), None);
        let mut before = config.clone();
        for weight in 1..1000 {
            let update = ["a", "b"]
                .map(|name| Change::Tenant(name.into(), Some(Arc::new(Tenant { weight, ..Tenant::default() }))));
            before = config.clone();
            update.iter().for_each(|change| _ = config.apply(change));
            journal.record(Some(&update), &config, weight.into());
        }
        assert_eq!(journal.load(), Some(config));
        let text = fs::read(&journal.path).unwrap();
        assert!(text.len() < MIN_GROWTH as usize + 5000);
        fs::write(&journal.path, &text[..text.len() - 10]).unwrap();
        assert_eq!(journal.load(), Some(before));
    }

    #[test]
    fn a_last_good_key_pair_outlasts_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let (mut journal, mut config) = (Journal::new(directory.path().join("config")), Config::default());
        let good = Arc::new(KeyPair::Pem { chain: "chain".into(), key: "key".into() });
        for pair in [good.clone(), Arc::new(KeyPair::Broken)] {
            let change = Change::KeyPair("a/tls".into(), Some(pair));
            apply_keeping_good_keys(&mut config, &change);
            journal.record(Some(&[change]), &config, 1);
        }
        assert!(journal.load().unwrap().key_pairs["a/tls"] == good);
    }
}
