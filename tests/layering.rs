//! Holds the source to the layout in `docs/architecture.md`. Test code is free to import anything.
#![allow(clippy::unwrap_used)]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// Each may import only from those before it.
const LAYERS: &str = "api crypto k8s link store server::limiter server::thread server::pool server::plans server::observe \
                      server::gate server::provider server::approver server::admission server::extension server::gateway \
                      server::serve agent cli";
/// All that `k8s` may know of `api`, which is no kind.
const FOR_K8S: [&str; 6] =
    ["api::gateway", "api::names", "api::selector", "api::subject", "api::syntax", "api::text"];

/// The code of each module below `folder`, without comments and tests.
fn modules(folder: &str) -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let files = glob::glob(&format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()))).unwrap();
    let read = |file: &Path| {
        let name = file.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        let text = fs::read_to_string(file).unwrap();
        let lines =
            text.split("\nmod tests {").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
        (name.trim_end_matches("::mod").to_owned(), Vec::from_iter(lines).join("\n"))
    };
    let is_exempt =
        |name: &str| ["lib", "main", "fuzzing", "tests", "properties", "fixtures"].contains(&last(name));
    files.map(|file| read(&file.unwrap())).filter(|(name, _)| !is_exempt(name)).collect()
}

fn last(path: &str) -> &str {
    path.rsplit("::").next().unwrap()
}

fn is_within(module: &str, outer: &str) -> bool {
    module == outer || module.starts_with(&format!("{outer}::"))
}

/// Every path in the code, with the braces of a `use` spelt out.
fn paths(code: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for character in code.chars().chain([' ']) {
        if character.is_alphanumeric() || "_:".contains(character) {
            path.push(character);
            continue;
        }
        let whole = format!("{}{}", prefixes.last().unwrap(), std::mem::take(&mut path));
        match character {
            '{' if whole.ends_with("::") => prefixes.push(whole),
            '}' if prefixes.len() > 1 => {
                paths.push(whole);
                prefixes.pop();
            }
            _ => paths.push(whole),
        }
    }
    paths.retain(|path| path.contains("::") && !path.ends_with("::"));
    paths
}

/// The modules that each module names.
fn imports(folder: &str) -> BTreeMap<String, BTreeSet<String>> {
    let modules = modules(folder);
    let resolve = |module: &str, path: &str| {
        let mut absolute = Vec::from_iter(module.split("::"));
        for segment in path.split("::") {
            match segment {
                "crate" => absolute.clear(),
                "super" => _ = absolute.pop(),
                "self" => {}
                name => absolute.push(name),
            }
        }
        let prefixes = (1..=absolute.len()).rev().map(|length| absolute[..length].join("::"));
        prefixes.into_iter().find(|prefix| modules.contains_key(prefix)).filter(|found| found != module)
    };
    let of = |module: &str, code: &str| {
        // A visibility is no import.
        paths(&code.replace("(in crate::", "(in ")).iter().filter_map(|path| resolve(module, path)).collect()
    };
    modules.iter().map(|(module, code)| (module.clone(), of(module, code))).collect()
}

#[test]
fn paths_are_found_in_uses_and_in_code() {
    let code = "use crate::{a::{self, x}, b}; fn f() { super::c::z() }";
    assert_eq!(paths(code), ["crate::a::self", "crate::a::x", "crate::b", "super::c::z"]);
    assert!(
        imports("src")["server::pool::life"]
            .is_superset(&["api::host", "server::pool::state"].map(Into::into).into())
    );
}

#[test]
fn folders_import_one_way_and_the_agent_nothing_of_the_server() {
    let layer = |module: &str| LAYERS.split_whitespace().position(|layer| is_within(module, layer));
    for (module, imported) in imports("src").iter().filter(|(module, _)| *module != "server") {
        let own = layer(module).unwrap_or_else(|| panic!("add {module} to LAYERS"));
        for import in imported {
            let is_barred = layer(import) > Some(own)
                || (is_within(module, "agent") && is_within(import, "server"))
                || (is_within(module, "k8s")
                    && is_within(import, "api")
                    && !FOR_K8S.contains(&import.as_str()));
            assert!(!is_barred, "{module} imports {import}");
        }
    }
}

#[test]
fn no_two_files_import_each_other() {
    for folder in ["src", "benches/bench"] {
        let all = imports(folder);
        let pairs =
            all.iter().flat_map(|(module, imported)| imported.iter().map(move |other| (module, other)));
        let mutual =
            Vec::from_iter(pairs.filter(|(module, other)| module < other && all[*other].contains(*module)));
        assert!(mutual.is_empty(), "{mutual:?}");
    }
}

#[test]
fn only_the_pool_changes_a_hosts_life() {
    // Without `SecureAccess`, an agent binds its own Host as it registers.
    let owners = ["server::pool::life", "agent::kubeconfig_reporter"];
    for (module, code) in modules("src").iter().filter(|(module, _)| !owners.contains(&module.as_str())) {
        for field in ["cluster_name", "plan", "machine", "cleanup"] {
            let writes =
                [format!("spec.{field} = "), format!("spec.{field}.take"), format!("&mut host.spec.{field}")];
            assert!(!writes.iter().any(|write| code.contains(write)), "{module} writes spec.{field}");
        }
    }
}
