//! Holds the folders to importing one way only.

use std::{fs, path::Path};

/// Each may import only from those before it.
const LAYERS: &str = "api crypto k8s store server agent cli";
/// The agent runs on hosts for years, and shares with the server only what is in `api`.
const FORBIDDEN: [(&str, &str); 2] = [("agent", "approver"), ("agent", "admission")];

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

/// The first name of each path that follows `crate::`, also inside braces.
fn imports(code: &str) -> Vec<String> {
    let mut names = Vec::new();
    for after in code.split("crate::").skip(1) {
        let (mut depth, mut outermost) = (0, String::new());
        for character in after.chars() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            outermost.extend((depth <= 1 && character != '{').then_some(character));
            if depth == 0 && !character.is_alphanumeric() && character != '_' {
                break;
            }
        }
        names.extend(
            outermost.split(',').filter_map(|path| Some(path.trim().split([':', '}', ';']).next()?.into())),
        );
    }
    names
}

#[test]
fn no_folder_imports_in_a_circle() {
    assert_eq!(imports("use crate::{a::{x, y}, b}; crate::c::z()"), ["a", "b", "c"]);
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main", "fuzzing", "layering"].contains(&name) {
            continue;
        }
        let place =
            layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("add {name} to LAYERS"));
        for import in imports(&sources(&path)) {
            let import = import.as_str();
            let is_allowed = !layers[place + 1..].contains(&import) && !FORBIDDEN.contains(&(name, import));
            assert!(is_allowed, "{name} imports from {import}");
        }
    }
}
