//! What `/proc` says of a proxy's threads.

use std::path::Path;

/// The affinity list of each worker, in the workers' order.
pub fn worker_cores(pid: u32) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("a running process");
    let statuses = threads.filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("status")).ok());
    let mut workers: Vec<(usize, String)> = statuses
        .filter_map(|status| {
            let index = field(&status, "Name").strip_prefix("worker-")?.parse().ok()?;
            Some((index, field(&status, "Cpus_allowed_list").to_owned()))
        })
        .collect();
    workers.sort();
    workers.into_iter().map(|(_, cores)| cores).collect()
}

/// One field of a process's status.
pub fn status(pid: u32, name: &str) -> String {
    let path = Path::new("/proc").join(pid.to_string()).join("status");
    field(&std::fs::read_to_string(path).expect("a running process"), name).to_owned()
}

pub fn peak_memory(pid: u32) -> usize {
    memory(pid, "VmHWM")
}

pub fn resident_memory(pid: u32) -> usize {
    memory(pid, "VmRSS")
}

fn memory(pid: u32, name: &str) -> usize {
    status(pid, name).trim_end_matches(" kB").parse::<usize>().expect("a number") << 10
}

fn field<'a>(status: &'a str, name: &str) -> &'a str {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).expect("a known field").trim()
}

/// What a process's threads of one name have used.
pub fn cpu_seconds(process: u32, name: &str) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).expect("a running process").flatten();
    let read = |thread: &std::fs::DirEntry, file| std::fs::read_to_string(thread.path().join(file)).unwrap_or_default();
    let named = threads.filter(|thread| read(thread, "comm").trim_end() == name);
    named.filter_map(|thread| read(&thread, "schedstat").split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
}
