//! Each crate's modules are layers, so any of them can be read, and tested, with only those below it in mind.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first.
const PROXY: &str = "sys net tenant body backend worker_config relay exchange server worker control";
const CORE: &str = "pool work buffer direction rate cluster_limits name_set proxy_protocol head trace_context failure cause health retry peer forwarded \
    hop loops http1 http2 deadlines escape reply regexes variables features rules policy edit evaluation router decide relayed explain tests";

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

const CRATES: [&str; 11] = [
    "bench",
    "crds",
    "e2e",
    "operator",
    "operator/compiler",
    "proxy",
    "proxy/cache",
    "proxy/config",
    "proxy/core",
    "proxy/keys",
    "proxy/runtime",
];

fn root_of(package: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src")
}

/// For each of a crate's top modules, the others that it names.
fn imports(package: &str) -> BTreeMap<String, BTreeSet<String>> {
    let (root, mut imports) = (root_of(package), BTreeMap::<_, BTreeSet<_>>::new());
    for path in sources(&root).into_iter().filter(|path| path.extension().is_some_and(|it| it == "rs")) {
        let top = Path::new(path.strip_prefix(&root).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        // There `super` is the crate too.
        let is_child_of_root = top.extension().is_some() || path == root.join(module).join("mod.rs");
        let used = imports.entry(module.to_owned()).or_default();
        for line in fs::read_to_string(&path).unwrap().lines().filter(|line| !line.trim_start().starts_with("//")) {
            let line = if is_child_of_root { line.replace("super::", "crate::") } else { line.to_owned() };
            for import in line.split("crate::").skip(1) {
                let in_braces = import.strip_prefix('{').and_then(|rest| rest.split('}').next());
                let paths = in_braces.map_or(vec![import], |list| list.split(", ").collect());
                let first_word =
                    |path: &str| path.chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect();
                used.extend(paths.into_iter().map(first_word).filter(|word: &String| word != module));
            }
        }
    }
    imports.retain(|module, _| module != "lib" && module != "main");
    let modules: BTreeSet<_> = imports.keys().cloned().collect();
    imports.into_iter().map(|(module, used)| (module, &used & &modules)).collect()
}

#[test]
fn each_module_of_the_proxy_imports_only_those_below_it() {
    for (package, order) in [("proxy", PROXY), ("proxy/core", CORE)] {
        let height = |module: &str| order.split_whitespace().position(|layer| layer == module).expect(module);
        for (module, used) in imports(package) {
            for used in used {
                assert!(height(&used) < height(&module), "in {package}, {module} imports {used}");
            }
        }
    }
}

#[test]
fn no_folder_of_any_crate_is_in_an_import_cycle() {
    for package in CRATES {
        let imports = imports(package);
        for folder in imports.keys().filter(|module| root_of(package).join(module).is_dir()) {
            let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(&imports[folder]));
            while let Some(module) = next.pop() {
                if reached.insert(module) {
                    next.extend(&imports[module]);
                }
            }
            assert!(!reached.contains(folder), "in {package}, {folder} imports itself by way of some of {reached:?}");
        }
    }
}

#[test]
fn all_unsafe_code_is_in_one_module() {
    for path in CRATES.into_iter().flat_map(|package| sources(&root_of(package))) {
        let is_allowed = fs::read_to_string(&path).unwrap().contains("unsafe_code");
        assert_eq!(is_allowed, path.ends_with("proxy/src/sys.rs"), "{}", path.display());
    }
}
