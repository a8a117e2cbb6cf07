//! The memory that the process's cgroup uses and may use, under either version of cgroups.

use std::path::{Path, PathBuf};

/// Version 1 writes "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 60;

pub(super) struct Cgroup {
    /// Its own directory, and those above it, any of which may have a limit.
    directories: Vec<PathBuf>,
    files: &'static Files,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Memory {
    /// Without what the kernel takes back by itself: the page cache, and its records of file names and files.
    pub(super) used: u64,
    pub(super) limit: u64,
}

struct Files {
    limit: &'static str,
    usage: &'static str,
    /// Lines of `memory.stat`.
    reclaimable: &'static [&'static str],
    /// Version 1 does not say how much of the kernel's own memory can be reclaimed, so none of it counts.
    kernel_usage: Option<&'static str>,
}

const VERSION_1: Files = Files {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file", "total_inactive_file"],
    kernel_usage: Some("memory.kmem.usage_in_bytes"),
};
const VERSION_2: Files = Files {
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    kernel_usage: None,
};

impl Cgroup {
    pub(super) fn find() -> Option<Self> {
        Self::under(Path::new("/sys/fs/cgroup"), &read(Path::new("/proc/self/cgroup"))?)
    }

    /// In a container the listed path may not exist, because the container's own cgroup is mounted as the root.
    fn under(root: &Path, membership: &str) -> Option<Self> {
        let path_for = |controller| {
            membership.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|listed| listed == controller).then(|| path.trim_start_matches('/'))
            })
        };
        let (root, path, files) = match path_for("memory") {
            Some(path) => (root.join("memory"), path, &VERSION_1),
            None => (root.to_owned(), path_for("")?, &VERSION_2),
        };
        let directories = Path::new(path).ancestors().map(|path| root.join(path));
        Some(Self { directories: directories.filter(|path| path.join(files.usage).exists()).collect(), files })
    }

    /// Of the nearest cgroup with a limit. The limit is read each time, since a pod can be resized in place.
    pub(super) fn read(&self) -> Option<Memory> {
        self.directories.iter().find_map(|directory| {
            let number = |file| read(&directory.join(file))?.trim().parse::<u64>().ok();
            let limit = number(self.files.limit).filter(|limit| *limit < UNLIMITED)?;
            let statistics = read(&directory.join("memory.stat"))?;
            let reclaimable = (statistics.lines().filter_map(|line| line.split_once(' ')))
                .filter(|(name, _)| self.files.reclaimable.contains(name))
                .filter_map(|(_, bytes)| bytes.parse::<u64>().ok())
                .chain(self.files.kernel_usage.and_then(number));
            Some(Memory { used: number(self.files.usage)?.saturating_sub(reclaimable.sum()), limit })
        })
    }
}

/// The process's resident bytes, without those that map files.
pub(super) fn resident() -> Option<u64> {
    let status = read(Path::new("/proc/self/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}

#[expect(clippy::disallowed_methods, reason = "on the control thread, and from no disk")]
fn read(path: &Path) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

#[cfg(test)]
#[expect(clippy::disallowed_methods, reason = "not on a worker")]
mod tests {
    use super::*;

    fn memory(membership: &str, files: &[(&str, &str)]) -> Option<Memory> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), text).unwrap();
        }
        Cgroup::under(root.path(), membership)?.read()
    }

    #[test]
    fn version_2_gives_the_nearest_limit_and_the_use_without_the_page_cache() {
        let files = [
            ("pod/proxy/memory.max", "max\n"),
            ("pod/proxy/memory.current", "1\n"),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "700\n"),
            ("pod/memory.stat", "anon 400\nactive_file 100\ninactive_file 200\n"),
        ];
        assert_eq!(memory("0::/pod/proxy\n", &files), Some(Memory { used: 400, limit: 1000 }));
        assert_eq!(memory("0::/pod/proxy\n", &files[..2]), None);
    }

    /// Each lookup of a URL that is not in the cache leaves the kernel a record of a name that does not exist.
    #[test]
    fn what_the_kernel_remembers_of_cache_misses_is_not_in_use() {
        let version_2 = [
            ("memory.max", "1000\n"),
            ("memory.current", "900\n"),
            ("memory.stat", "anon 50\nslab_reclaimable 800\nslab_unreclaimable 50\nslab 850\n"),
        ];
        assert_eq!(memory("0::/\n", &version_2), Some(Memory { used: 100, limit: 1000 }));
        let version_1 = [
            ("memory/memory.limit_in_bytes", "1000\n"),
            ("memory/memory.usage_in_bytes", "900\n"),
            ("memory/memory.kmem.usage_in_bytes", "850\n"),
            ("memory/memory.stat", "total_rss 50\n"),
        ];
        assert_eq!(memory("4:memory:/\n", &version_1), Some(Memory { used: 50, limit: 1000 }));
    }

    #[test]
    fn version_1_is_found_at_the_root_of_a_container_and_may_be_unlimited() {
        let with_limit = |limit| {
            let files = [
                ("memory/memory.limit_in_bytes", limit),
                ("memory/memory.usage_in_bytes", "700\n"),
                ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
            ];
            memory("4:cpu,memory:/seen/from/the/host\n0::/\n", &files)
        };
        assert_eq!(with_limit("1000\n"), Some(Memory { used: 500, limit: 1000 }));
        assert_eq!(with_limit("9223372036854771712\n"), None);
    }
}
