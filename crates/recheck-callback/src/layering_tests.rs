//! Checks, on the source text, that the crate's layers import in one direction.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The top-level modules, lowest layer first. Modules of one layer must not import each other.
const LAYERS: [&[&str]; 7] = [
    &["model"],
    &["state"],
    &["ledger"],
    &["producer_client", "traffic"],
    &["operations"],
    &["workers", "http"],
    &["service"],
];

/// Names that imply I/O or a clock.
const IMPURE_NAMES: [&str; 10] = [
    "tokio::",
    "sqlx::",
    "tonic::",
    "axum::",
    "tracing::",
    "recheck_runtime::",
    "std::fs",
    "Utc::now",
    "Timestamp::now",
    "Instant",
];

struct SourceFile {
    /// Relative to `src`.
    path: PathBuf,
    /// The content without comment lines.
    code: String,
}

impl SourceFile {
    fn get_top_level_module(&self) -> &str {
        self.path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs")
    }

    /// Returns the path prefixes that lead from this file's module to the crate root.
    fn list_root_prefixes(&self) -> [String; 2] {
        let depth = self.path.iter().count() - usize::from(self.path.ends_with("mod.rs"));
        ["crate::".to_owned(), "super::".repeat(depth)]
    }
}

fn read_source_files() -> Vec<SourceFile> {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut unvisited_paths = vec![source_directory.clone()];
    let mut files = Vec::new();
    while let Some(path) = unvisited_paths.pop() {
        if path.is_dir() {
            unvisited_paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            let path = path.strip_prefix(&source_directory).unwrap().to_owned();
            files.push(SourceFile { path, code });
        }
    }
    files.retain(|file| !matches!(file.get_top_level_module(), "lib" | "layering_tests"));
    files
}

fn find_layer_index(module: &str) -> Option<usize> {
    LAYERS.iter().position(|modules| modules.contains(&module))
}

/// Returns the first segment of every path in `code` that follows `prefix`, including the members
/// of a braced group.
fn list_names_after<'a>(code: &'a str, prefix: &str) -> Vec<&'a str> {
    let read_identifier = |text: &'a str| {
        let mut parts = text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_');
        parts.next().filter(|identifier| !identifier.is_empty())
    };
    let mut names = Vec::new();
    for (start_index, _) in code.match_indices(prefix) {
        let remainder = &code[start_index + prefix.len()..];
        names.extend(read_identifier(remainder));
        let mut brace_depth = 0;
        for (index, character) in remainder.char_indices() {
            brace_depth += i32::from(character == '{') - i32::from(character == '}');
            if brace_depth <= 0 {
                break;
            } else if brace_depth == 1 && matches!(character, '{' | ',') {
                names.extend(read_identifier(&remainder[index + 1..]));
            }
        }
    }
    names
}

#[test]
fn import_parser_reads_plain_and_grouped_paths() {
    let code = "use crate::{a::{x, y}, b::z,}; fn f() { crate::c::g(d, e) }";
    assert_eq!(list_names_after(code, "crate::"), ["a", "b", "c"]);
}

#[test]
fn no_layer_imports_a_higher_layer() {
    for file in read_source_files() {
        let module = file.get_top_level_module();
        let layer_index = find_layer_index(module).expect("every module must be in LAYERS");
        for prefix in file.list_root_prefixes() {
            for imported in list_names_after(&file.code, &prefix) {
                // `super` may belong to a nested module, so only module names are checked after it.
                let is_allowed = match find_layer_index(imported) {
                    Some(imported_index) => imported_index < layer_index || imported == module,
                    None => prefix != "crate::",
                };
                assert!(is_allowed, "{} imports {prefix}{imported}", file.path.display());
            }
        }
    }
}

#[test]
fn state_layer_has_no_io_and_no_clock() {
    let files = read_source_files();
    for file in files.iter().filter(|file| file.get_top_level_module() == "state") {
        for name in IMPURE_NAMES {
            assert!(!file.code.contains(name), "{} uses {name}", file.path.display());
        }
    }
}
